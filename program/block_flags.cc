#include "program/internal/block_flags.h"

#include <string>

#include "program/internal/flag_parser.h"

namespace convoy::program {

void AddBlockFlags(CLI::App& app, CommonFlags& common, BlockFlags& blocks) {
  const auto choose = [&](const std::string& what) {
    common.shard = what != "none";
    blocks.shard = what == "model" || what == "hybrid";
    blocks.replicate_on_hosts = what == "hybrid";
  };
  app.add_option_function<std::string>(
         "--shard", choose,
         "What the ranks divide among them; hybrid is model, with a copy on each host")
      ->default_str(blocks.shard ? "model" : "optimizer")
      ->check(CLI::IsMember({"none", "optimizer", "model", "hybrid"}))
      ->excludes("--no-shard");
  app.get_option("--no-shard")->each([choose](const std::string&) { choose("none"); });
  app.add_flag("--recompute", blocks.recompute,
               "Compute each layer again in the backward pass, to save memory");
  app.add_flag("--gather-16", blocks.gather_16,
               "Gather a sharded model's layers in the 16 bits of its mixed precision");
}

}  // namespace convoy::program

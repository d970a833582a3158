#include "examples/lm/flags.h"

#include <filesystem>

#include "absl/strings/str_format.h"
#include "program/internal/flag_parser.h"
#include "program/internal/token_data.h"

namespace lm {
namespace {

using convoy::program::Number;
using convoy::program::WholeNumber;

constexpr const char* kDefaultRunDir = "runs/lm";

void AddOwnFlags(CLI::App& app, Flags& flags) {
  const auto add_count = [&](const char* name, auto& value, const char* help, int64_t least,
                             int64_t most) {
    return app.add_option(name, value, help)->transform(WholeNumber(least, most));
  };
  add_count("--context", flags.model.context, "Tokens in a window; a batch counts windows", 1,
            8192);
  add_count("--width", flags.model.width, "Features for each token", 1, 8192);
  add_count("--layers", flags.model.layers, "Transformer layers", 1, 128);
  add_count("--heads", flags.model.heads, "Attention heads, which share the width", 1, 256);
  app.add_option("--dropout", flags.model.dropout, "The share of features that is dropped")
      ->check(Number(0, 0.99));
  add_count("--warmup-steps", flags.warmup_steps, "Until the rate reaches --lr", 0, 1'000'000'000);
  add_count("--decay-steps", flags.decay_steps, "The step at which it has fallen to a tenth", 1,
            1'000'000'000'000)
      ->default_str(absl::StrFormat("max(steps, %d)", kDefaultSteps));
  add_count("--accumulate", flags.accumulate, "Micro-batches in a rank's share of a batch", 1,
            1'000'000)
      ->excludes("--parts");
  app.add_option("--clip", flags.clip, "The largest norm of the gradients; 0 for no limit")
      ->check(Number(0, 1e30));
  app.add_flag("--bf16", flags.bf16, "Train with matrix products in bfloat16");
  app.add_flag("--fp16", flags.fp16, "Train with matrix products in float16, and a loss scaler")
      ->excludes("--bf16");
  add_count("--sample-bytes", flags.sample_bytes, "Of the sample at the end", 0, 100'000);
}

// Taken as a text, such a file would train a useless model without a word.
bool IsNamedAsTokens(const std::string& data) {
  const absl::StatusOr<convoy::TokenCorpus> corpus = convoy::program::ParseCorpus(data);
  if (!corpus.ok()) return false;
  const std::string& path = corpus->patterns.front();
  return path.ends_with(".bin") || path.ends_with(".idx") || path.ends_with(".npy");
}

}  // namespace

absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir) {
  Flags flags{{.run_dir = launchers_run_dir.empty() ? kDefaultRunDir : launchers_run_dir,
               .steps = kDefaultSteps,
               .batch = 32,
               .lr = 0.001}};
  convoy::program::FlagParser parser(
      {.name = "convoy-lm",
       .description = "Trains a GPT on any text or on token files, alone or under mpirun.",
       .data =
           "A text file or a folder of them, by default convoy's own sources. With --vocabulary, "
           "token files, as in --data a.bin:0.7 --data b.bin:0.3",
       .default_run_dir = kDefaultRunDir,
       .lr = "The peak rate of AdamW. Without it, a resumed run keeps its own"},
      flags);
  AddOwnFlags(parser.app(), flags);
  convoy::program::AddTokenFlags(parser.app(), flags.tokens, "Token files to evaluate on");
  parser.app().get_option("--vocabulary")->needs("--data")->excludes("--sample-bytes");
  for (const char* name : {"--eval-data", "--token-bits", "--eval-windows"}) {
    parser.app().get_option(name)->needs("--vocabulary");
  }
  convoy::program::AddBlockFlags(parser.app(), flags, flags.blocks);
  convoy::program::AddMonitorFlags(parser.app(), flags.monitors);

  if (absl::Status parsed = parser.Parse(argc, argv); !parsed.ok()) return parsed;
  flags.warmup_is_given = parser.app().count("--warmup-steps") > 0;
  flags.model.vocabulary = flags.tokens.vocabulary.value_or(flags.model.vocabulary);
  if (!flags.has_tokens() && IsNamedAsTokens(flags.data)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is named like a token file. Give its --vocabulary, such as 50257 for GPT-2's tokens. "
        "To train on its bytes, rename it.",
        flags.data.string()));
  }
  if (flags.model.width % flags.model.heads != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--width %d is no multiple of --heads %d. Change either.",
                        flags.model.width, flags.model.heads));
  }
  // A run that exists may have saved another warm-up, which the schedule then checks.
  const bool knows_warmup = flags.warmup_is_given || !std::filesystem::exists(flags.run_dir);
  if (knows_warmup && flags.decay_steps && *flags.decay_steps <= flags.warmup_steps) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--decay-steps %d is not past --warmup-steps %d. Change either.",
                        *flags.decay_steps, flags.warmup_steps));
  }
  if (flags.blocks.gather_16 && !(flags.blocks.shard && (flags.bf16 || flags.fp16))) {
    return absl::InvalidArgumentError(
        "--gather-16 needs --shard model or hybrid, and --bf16 or --fp16. Give those too.");
  }
  return flags;
}

}  // namespace lm

#include "examples/cuda/flags.h"

#include "program/internal/flag_parser.h"

namespace spirals {

absl::StatusOr<convoy::program::CommonFlags> ParseFlags(
    int argc, char** argv, const std::filesystem::path& launchers_run_dir) {
  convoy::program::CommonFlags flags{
      .run_dir = launchers_run_dir, .steps = 600, .batch = 96, .lr = 0.05};
  convoy::program::FlagParser parser(
      {.name = "convoy-cuda",
       .description = "Tells three spirals apart, with raw buffers and kernels of its own.",
       .default_run_dir = "runs/cuda",
       .lr = "Of SGD with momentum 0.9"},
      flags);
  // This program generates its data, computes a rank's share at once and on one thread, always
  // shards its optimizer, and takes a mirror only from `convoy run`.
  for (const char* name : {"--data", "--threads", "--no-shard", "--parts", "--mirror"}) {
    parser.app().remove_option(parser.app().get_option(name));
  }
  if (absl::Status parsed = parser.Parse(argc, argv); !parsed.ok()) return parsed;
  if (flags.run_dir.empty()) flags.run_dir = "runs/cuda";
  return flags;
}

}  // namespace spirals

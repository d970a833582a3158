#include "examples/mnist/flags.h"

#include "examples/common/flag_parser.h"
#include "examples/mnist/idx.h"

namespace mnist {

absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir) {
  Flags flags{{.data = DefaultDataFolder(),
               .run_dir = launchers_run_dir,
               .epochs = 3,
               .batch = 128,
               .lr = 0.05}};
  example::FlagParser parser(
      {.name = "convoy-mnist",
       .description = "Trains a Fashion-MNIST classifier, alone or under mpirun.",
       .data = "A folder of IDX files, plain or gzipped",
       .default_run_dir = "runs/mnist-MODEL",
       .lr = "Of SGD with momentum 0.9. Without it, a resumed run keeps its own"},
      flags);
  parser.app()
      .add_option("--model", flags.model, "The network")
      ->check(CLI::IsMember({"mlp", "cnn", "wide"}));

  if (absl::Status parsed = parser.Parse(argc, argv); !parsed.ok()) return parsed;
  if (flags.run_dir.empty()) flags.run_dir = "runs/mnist-" + flags.model;
  return flags;
}

}  // namespace mnist

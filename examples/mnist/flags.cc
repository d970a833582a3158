#include "examples/mnist/flags.h"

#include "examples/mnist/idx.h"
#include "program/internal/flag_parser.h"

namespace mnist {

absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir) {
  Flags flags{{.data = DefaultDataFolder(),
               .run_dir = launchers_run_dir,
               .epochs = 3,
               .batch = 128,
               .lr = 0.05}};
  convoy::program::FlagParser parser(
      {.name = "convoy-mnist",
       .description = "Trains a Fashion-MNIST classifier, alone or under mpirun.",
       .data = "A folder of IDX files, plain or gzipped, or of TFRecord files",
       .default_run_dir = "runs/mnist-MODEL",
       .lr = "Of SGD with momentum 0.9. Without it, a resumed run keeps its own"},
      flags);
  parser.app()
      .add_option("--model", flags.model, "The network")
      ->check(CLI::IsMember({"mlp", "cnn", "wide"}));
  std::string records_folder;
  CLI::Option* write_records =
      parser.app()
          .add_option("--write-records", records_folder,
                      "Only write the IDX files to this folder as TFRecords")
          ->check(convoy::program::NonEmptyPath());
  std::string compression = "none";
  parser.app()
      .add_option("--compression", compression, "Of the files that --write-records writes")
      ->check(CLI::IsMember({"none", "gzip", "zlib"}))
      ->needs(write_records);
  convoy::program::AddMonitorFlags(parser.app(), flags.monitors);

  if (absl::Status parsed = parser.Parse(argc, argv); !parsed.ok()) return parsed;
  if (flags.run_dir.empty()) flags.run_dir = "runs/mnist-" + flags.model;
  flags.write_records = records_folder;
  if (compression == "gzip") flags.compression = convoy::Compression::kGzip;
  if (compression == "zlib") flags.compression = convoy::Compression::kZlib;
  return flags;
}

}  // namespace mnist

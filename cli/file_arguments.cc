// The arguments of the commands that read tensors or records from files.
#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "cli/arguments.h"
#include "cli/commands.h"

namespace convoy {
namespace {

constexpr const char* kSourceHelp =
    "A run directory, one checkpoint, a safetensors file, a Hugging Face folder, or a TensorFlow "
    "checkpoint";

// The units are those of transformers' max_shard_size: a GB has 10^9 bytes, and a GiB 2^30.
void AddSize(CLI::App& arguments, const std::string& name, std::optional<uint64_t>& target,
             const char* description) {
  const auto parse = [=, &target](const std::string& text) {
    const std::map<std::string, double> units = {{"", 1},         {"b", 1},       {"kb", 1e3},
                                                 {"mb", 1e6},     {"gb", 1e9},    {"kib", 0x1p10},
                                                 {"mib", 0x1p20}, {"gib", 0x1p30}};
    const size_t digits = std::min(text.find_first_not_of("0123456789. "), text.size());
    const auto unit = units.find(absl::AsciiStrToLower(text.substr(digits)));
    double number = 0;
    const bool parses = unit != units.end() && absl::SimpleAtod(text.substr(0, digits), &number);
    const double bytes = parses ? number * unit->second : 0;
    if (bytes < 1 || bytes >= 0x1p63) {
      throw CLI::ValidationError(
          name, absl::StrCat("'", text, "' is not a size such as 500MB, 2.5GB or 4GiB"));
    }
    target = static_cast<uint64_t>(bytes);
  };
  arguments.add_option_function<std::string>(name, parse, description)->type_name("SIZE");
}

void AddInspect(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddCommand(app, chosen, "inspect", Inspect, "List the names, dtypes, shapes and step");
  arguments.add_option("SOURCE", options.source, kSourceHelp)->required();
  AddStep(arguments, options.step);
  arguments.add_flag("--json", options.json, "Print one JSON object");
}

void AddVerify(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(app, chosen, "verify", Verify,
                                         "Read every byte against its checksum; exit 1 on damage");
  arguments.add_option("SOURCE", options.source, kSourceHelp)->required();
  AddStep(arguments, options.step, "Which checkpoint of a run directory. Default: all");
}

void AddExport(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddCommand(app, chosen, "export", Export,
                 "Write the tensors to one safetensors file, or to a Hugging Face folder");
  arguments.add_option("SOURCE", options.source, kSourceHelp)->required();
  arguments
      .add_option("OUT", options.output, "The safetensors file, or a folder with / at its end")
      ->required();
  AddStep(arguments, options.step);
  arguments.add_flag("--best", options.best, "The run's checkpoint with the best metric")
      ->excludes("--step");
  AddSize(arguments, "--shard-size", options.shard_bytes,
          "The most bytes of tensors in each file of a folder. Default: 5GB");
  arguments
      .add_option("--only", options.only,
                  "Only the tensors under PREFIX, with PREFIX removed. If repeated, the last "
                  "that has a name supplies it")
      ->allow_extra_args(false)
      ->type_name("PREFIX");
}

void AddDiff(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(
      app, chosen, "diff", Diff, "Say which tensors differ and by how much; exit 1 if any does");
  arguments.add_option("FIRST", options.first, kSourceHelp)->required();
  arguments.add_option("SECOND", options.second, kSourceHelp)->required();
  AddStep(arguments, options.step);
}

void AddRecords(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(app, chosen, "records", PrintRecords,
                                         "Print each Example of a TFRecord file as a line of JSON");
  arguments.add_option("FILE", options.file, "Plain, gzip or zlib")->required();
  arguments.add_flag("--sequence", options.sequence, "The records are SequenceExamples");
  arguments.add_flag("--skip-damaged", options.skip_damaged, "Count damaged records, and go on");
}

}  // namespace

void AddFileCommands(CLI::App& app, Action& chosen) {
  AddInspect(app, chosen);
  AddVerify(app, chosen);
  AddExport(app, chosen);
  AddDiff(app, chosen);
  AddRecords(app, chosen);
}

}  // namespace convoy

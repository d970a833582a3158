// The command line of `convoy`. To add a command: declare it in commands.h, give it a file, and
// describe its arguments here.
#include <functional>
#include <iostream>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "convoy/core/status.h"
#include "convoy/core/version.h"
#include "core/errors.h"
#include "launch/commands.h"

namespace convoy {
namespace {

constexpr int kWrongUsage = 2;
constexpr const char* kSourceHelp =
    "A run directory, one checkpoint, a safetensors file, or a TensorFlow checkpoint";

using Action = std::function<absl::StatusOr<int>()>;

template <typename Options>
struct Command {
  CLI::App& arguments;
  Options& options;
};

// If the user chooses this command, `chosen` will call `run` with the parsed options.
template <typename Options>
Command<Options> AddCommand(CLI::App& app, Action& chosen, const char* name,
                            absl::StatusOr<int> (*run)(const Options&), const char* description) {
  const auto options = std::make_shared<Options>();
  CLI::App* arguments = app.add_subcommand(name, description);
  arguments->callback([&chosen, run, options] { chosen = [=] { return run(*options); }; });
  return {*arguments, *options};
}

// CLI11's own conversion would read 0100 as octal.
void AddStep(CLI::App& arguments, std::optional<int64_t>& step) {
  const auto parse = [&step](const std::string& text) {
    if (!absl::SimpleAtoi(text, &step.emplace()) || *step < 0) {
      throw CLI::ValidationError("--step", "'" + text + "' is not a whole number of 0 or more");
    }
  };
  arguments
      .add_option_function<std::string>(
          "--step", parse, "Which checkpoint of a run directory. Default: the newest good one")
      ->type_name("N");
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
  AddStep(arguments, options.step);
  arguments.get_option("--step")->description("Which checkpoint of a run directory. Default: all");
}

void AddExport(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddCommand(app, chosen, "export", Export, "Write the tensors to one safetensors file");
  arguments.add_option("SOURCE", options.source, kSourceHelp)->required();
  arguments.add_option("OUT", options.output, "The safetensors file to write")->required();
  AddStep(arguments, options.step);
  arguments
      .add_option("--only", options.only, "Only the tensors under PREFIX, with PREFIX removed")
      ->type_name("PREFIX");
}

void AddDiff(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(
      app, chosen, "diff", Diff, "Say which tensors differ and by how much; exit 1 if any does");
  arguments.add_option("FIRST", options.first, kSourceHelp)->required();
  arguments.add_option("SECOND", options.second, "Likewise")->required();
  AddStep(arguments, options.step);
}

void AddAudit(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(
      app, chosen, "audit", Audit, "Check that a program resumes exactly; exit 1 if it does not");
  arguments.add_option("-n", options.ranks, "Ranks, on this host")
      ->check(CLI::Range(1, 4096))
      ->required();
  arguments.add_option("PROGRAM", options.program, "After --: the program and its arguments")
      ->required();
}

absl::StatusOr<int> ParseAndRun(int argc, char** argv) {
  CLI::App app("Tools for distributed training runs and their checkpoints", "convoy");
  app.set_version_flag("--version", std::string("convoy ") + Version());
  app.require_subcommand(0, 1);  // With a minimum of 1, a mistyped command would not be named.
  Action chosen;
  AddInspect(app, chosen);
  AddVerify(app, chosen);
  AddExport(app, chosen);
  AddDiff(app, chosen);
  AddAudit(app, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (chosen) return chosen();
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace
}  // namespace convoy

int main(int argc, char** argv) {
  auto result = convoy::CatchExceptions([&] { return convoy::ParseAndRun(argc, argv); });
  if (!std::cout.flush() && result.ok()) {
    result = absl::InternalError("Cannot write to standard output");
  }
  if (result.ok()) return *result;
  std::cerr << "convoy: " << result.status().message() << '\n';
  return convoy::ExitCode(result.status());
}

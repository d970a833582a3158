// The `convoy` command. It chooses a subcommand, runs it, and turns its result into an exit code.
#include <algorithm>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/printable_stream.h"
#include "convoy/core/status.h"
#include "convoy/core/version.h"
#include "convoy/remote/url.h"
#include "core/internal/exceptions.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

constexpr int kWrongUsage = 2;

absl::StatusOr<int> ParseAndRun(int argc, char** argv) {
  if (argc > 2 && argv[1] == std::string(kShieldCommand)) return Shield({argv + 2, argv + argc});
  CLI::App app("Tools for distributed training runs and their checkpoints", "convoy");
  app.set_version_flag("--version", std::string("convoy ") + Version());
  app.require_subcommand(0, 1);  // With a minimum of 1, a mistyped command would not be named.
  Action chosen;
  // Split off the program of `run` first, since the parser could not tell it from the values of
  // mpirun's flags.
  const std::span words(argv, argc);
  std::vector<std::string> program;
  if (argc > 1 && words[1] == std::string("run")) {
    const auto separator = std::find(words.begin(), words.end(), std::string("--"));
    if (separator != words.end()) program.assign(separator + 1, words.end());
    argc = static_cast<int>(separator - words.begin());
  }
  AddLaunchCommands(app, chosen, program);
  AddOperatingCommands(app, chosen);
  AddFileCommands(app, chosen);
  app.failure_message([](const CLI::App* failed, const CLI::Error& error) {
    return CLI::FailureMessage::simple(failed, {error.get_name(), WithoutSecrets(error.what())});
  });
  try {
    app.parse(argc, argv);
    EraseSecrets(static_cast<int>(words.size()), argv);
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
  const convoy::PrintableStream output(std::cout);
  const convoy::PrintableStream errors(std::cerr);
  auto result = convoy::CatchExceptions([&] { return convoy::ParseAndRun(argc, argv); });
  if (!std::cout.flush() && result.ok()) {
    result = absl::InternalError("Cannot write to standard output");
  }
  if (result.ok()) return *result;
  std::cerr << "convoy: " << convoy::WithoutSecrets(result.status().message()) << '\n';
  return convoy::ExitCode(result.status());
}

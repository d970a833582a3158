// The command line of `convoy`. To add a command: declare it in commands.h, give it a file, and
// describe its arguments here.
#include <algorithm>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/printable_stream.h"
#include "convoy/core/status.h"
#include "convoy/core/version.h"
#include "core/internal/exceptions.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

constexpr int kWrongUsage = 2;
constexpr const char* kSourceHelp =
    "A run directory, one checkpoint, a safetensors file, a Hugging Face folder, or a TensorFlow "
    "checkpoint";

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
template <typename Target, typename Number>
CLI::Option* AddNumber(CLI::App& arguments, const std::string& name, Target& target, Number least,
                       Number most, const char* description) {
  const auto parse = [=, &target](const std::string& text) {
    Number number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < least || number > most) {
      const bool unbounded = most == std::numeric_limits<Number>::max();
      throw CLI::ValidationError(name,
                                 absl::StrCat("'", text, "' is not a whole number of ", least,
                                              unbounded ? " or more" : absl::StrCat(" to ", most)));
    }
    target = number;
  };
  return arguments.add_option_function<std::string>(name, parse, description)->type_name("N");
}

void AddStep(CLI::App& arguments, std::optional<int64_t>& step) {
  AddNumber(arguments, "--step", step, int64_t{0}, std::numeric_limits<int64_t>::max(),
            "Which checkpoint of a run directory. Default: the newest good one");
}

template <typename Target>
void AddTime(CLI::App& arguments, const std::string& name, Target& target, const char* description,
             absl::Duration least = absl::Milliseconds(1)) {
  const auto parse = [=, &target](const std::string& text) {
    absl::Duration time;
    if (!(absl::ParseDuration(text, &time) || absl::ParseDuration(text + "s", &time)) ||
        time < least) {
      throw CLI::ValidationError(
          name, absl::StrCat("'", text, "' is not a time of ", absl::FormatDuration(least),
                             " or more, such as 90, 2.5, 10m or 1h30m"));
    }
    target = time;
  };
  arguments.add_option_function<std::string>(name, parse, description)->type_name("SECONDS");
}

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

std::string CheckNotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

// Rejects flags that resemble convoy's own. mpirun would accept them silently, and do something
// other than what the user means.
void RefuseLookalikes(const CLI::App& arguments, const std::vector<std::string>& mpirun_flags) {
  const std::map<std::string, std::string> ours_for_theirs = {{"H", "--hosts"},
                                                              {"host", "--hosts"},
                                                              {"hostfile", "--hostfile"},
                                                              {"machinefile", "--hostfile"},
                                                              {"np", "-n"},
                                                              {"n", "-n"},
                                                              {"c", "-n"},
                                                              {"N", "-n"}};
  for (const std::string& flag : mpirun_flags) {
    const size_t dashes = flag.find_first_not_of('-');
    if (dashes == 0 || dashes == std::string::npos) continue;
    const std::string name = flag.substr(dashes, flag.find('=') - dashes);
    std::string meant = ours_for_theirs.contains(name) ? ours_for_theirs.at(name) : "";
    for (const CLI::Option* option : arguments.get_options()) {
      for (const std::string& own : option->get_lnames()) {
        if (meant.empty() && dashes == 2 && own.starts_with(name)) meant = "--" + own;
      }
    }
    if (!meant.empty()) throw CLI::ValidationError(flag, "it is spelled " + meant + " here");
  }
}

void AddLaunchFlags(CLI::App& arguments, LaunchOptions& options) {
  CLI::Option* hosts =
      arguments
          .add_option("--hosts", options.hosts,
                      "Such as a,b or a:4,b:4. Default: the Slurm allocation, else this host")
          ->check(CheckNotEmpty);
  arguments.add_option("--hostfile", options.hostfile, "A host a line, perhaps with slots=N")
      ->check(CheckNotEmpty)
      ->excludes(hosts);
  arguments.add_option("--mpirun", options.mpirun,
                       "Default: that of the MPI convoy was built with");
  arguments.footer("Any other flag, such as --mca NAME VALUE or -x VARIABLE, goes to mpirun.");
  arguments.allow_extras()->parse_complete_callback([&] {
    options.mpirun_flags = arguments.remaining();
    RefuseLookalikes(arguments, options.mpirun_flags);
    if (options.mpirun_flags.empty() || options.mpirun_flags.front().starts_with('-')) return;
    throw CLI::ValidationError(options.mpirun_flags.front(), "no flag. A program comes after --");
  });
}

void AddRun(CLI::App& app, Action& chosen, const std::vector<std::string>& program) {
  auto [arguments, options] =
      AddCommand(app, chosen, "run", Run,
                 "Launch the program that follows --, watch it, and restart it after a failure");
  options.program = program;
  AddNumber(arguments, "-n", options.ranks, 1, kMostRanks,
            "Ranks. Hosts that they do not need are spares. Default: the hosts' slots");
  arguments.add_option("--run-dir", options.run_dir, "For checkpoints, logs and the status")
      ->check(CheckNotEmpty)
      ->required();
  AddLaunchFlags(arguments, options.launch);
  AddNumber(arguments, "--threads", options.threads, 1, 4096,
            "Compute threads per rank, on cores of its own if there are enough");
  AddNumber(arguments, "--max-restarts", options.max_restarts, 0, std::numeric_limits<int>::max(),
            "How many restarts in a row may bring no progress. Default: 3");
  AddNumber(arguments, "--min-ranks", options.min_ranks, 1, kMostRanks,
            "Go on without a lost host until it is back, if this many ranks are left");
  AddTime(arguments, "--backoff", options.backoff,
          "Before the second restart without progress; then it doubles. Default: 1",
          absl::ZeroDuration());
  AddTime(arguments, "--hang-timeout", options.hang_timeout,
          "How long a rank may train without progress, or be silent. Default: 10m");
  AddTime(arguments, "--startup-timeout", options.startup_timeout,
          "How long it may go without progress before and after training. Default: 2h");
  AddTime(arguments, "--host-timeout", options.host_timeout,
          "How long mpirun may take to reach the hosts. Default: 1m");
  AddTime(arguments, "--grace", options.grace, "From a signal to the end of its save. Default: 5m");
  AddTime(arguments, "--time-limit", options.time_limit,
          "Save and exit with 75 before this much time has passed");
  arguments.add_flag("--no-memory-snapshots", options.no_memory_snapshots,
                     "Restart from the last checkpoint, and keep no snapshots in memory");
  arguments.add_flag("--all-output", options.all_output,
                     "Show every rank's output, not only rank 0's");
}

void AddStatus(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddCommand(app, chosen, "status", ShowStatus, "Say where a run stands, and what went wrong");
  arguments.add_option("DIR", options.run_dir, "A run directory")->required();
  arguments.add_flag("--json", options.json, "Print one JSON object");
}

void AddDoctor(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(app, chosen, "doctor", Doctor,
                                         "Check MPI, hosts and GPUs; exit 1 if something is wrong");
  AddLaunchFlags(arguments, options.launch);
  arguments.add_option("--run-dir", options.run_dir, "To check. Default: the working directory")
      ->check(CheckNotEmpty);
  AddTime(arguments, "--timeout", options.timeout, "For a host to answer. Default: 20");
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

void AddAudit(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddCommand(
      app, chosen, "audit", Audit, "Check that a program resumes exactly; exit 1 if it does not");
  const auto parse = [&ranks = options.ranks](const std::string& list) {
    for (const absl::string_view text : absl::StrSplit(list, ',')) {
      int& count = ranks.emplace_back();
      if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= 4096) continue;
      throw CLI::ValidationError(
          "--ranks",
          absl::StrCat("'", text,
                       "' is not a whole number of 1 to 4096. Give one, or a list such as 1,2,3"));
    }
  };
  arguments
      .add_option_function<std::string>("-n,--ranks", parse,
                                        "Ranks, on this host. With several numbers, such as 1,2,3, "
                                        "the bits must be the same on each")
      ->type_name("N,...")
      ->required();
  arguments.add_option("PROGRAM", options.program, "After --: the program and its arguments")
      ->required();
}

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
  AddRun(app, chosen, program);
  AddStatus(app, chosen);
  AddDoctor(app, chosen);
  AddInspect(app, chosen);
  AddVerify(app, chosen);
  AddExport(app, chosen);
  AddDiff(app, chosen);
  AddRecords(app, chosen);
  AddAudit(app, chosen);
  AddCommand(app, chosen, kAgentCommand, Agent, "").arguments.group("");
  const auto keeper = AddCommand(app, chosen, kKeeperCommand, Keeper, "");
  keeper.arguments.group("")->add_flag(kThisHostOnlyFlag, keeper.options.this_host_only);
  const auto sweeper = AddCommand(app, chosen, kSweeperCommand, Sweeper, "");
  sweeper.arguments.group("")->add_option("LAUNCHER", sweeper.options.launcher);
  sweeper.arguments.add_option("MPIRUN", sweeper.options.mpirun);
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
  const convoy::PrintableStream output(std::cout);
  const convoy::PrintableStream errors(std::cerr);
  auto result = convoy::CatchExceptions([&] { return convoy::ParseAndRun(argc, argv); });
  if (!std::cout.flush() && result.ok()) {
    result = absl::InternalError("Cannot write to standard output");
  }
  if (result.ok()) return *result;
  std::cerr << "convoy: " << result.status().message() << '\n';
  return convoy::ExitCode(result.status());
}

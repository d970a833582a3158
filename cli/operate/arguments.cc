// The arguments of the commands that operate a run.
#include "cli/arguments.h"

#include "cli/operate/commands.h"
#include "launch/internal/launcher.h"

namespace convoy {
namespace {

// Adds a command whose first argument is a run directory.
template <typename Options>
Command<Options> AddRunCommand(CLI::App& app, Action& chosen, const char* name,
                               absl::StatusOr<int> (*run)(const Options&),
                               const char* description) {
  const Command<Options> command = AddCommand(app, chosen, name, run, description);
  command.arguments.add_option("DIR", command.options.run_dir, "A run directory")
      ->check(CheckNotEmpty)
      ->required();
  return command;
}

void AddStatus(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddRunCommand(app, chosen, "status", ShowStatus,
                                            "Say where a run stands, and what went wrong");
  arguments.add_flag("--json", options.json, "Print one JSON object");
  CLI::Option* watch = arguments.add_flag(
      "--watch", options.watch, "Also show each rank and a plot, and refresh until the job ends");
  AddTime(arguments, "--interval", options.interval, "Between refreshes. Default: 1",
          absl::Milliseconds(100))
      ->needs(watch);
  arguments.add_option("--metric", options.metric, "What to plot. Default: the loss")
      ->type_name("NAME")
      ->needs(watch)
      ->excludes("--json");
}

void AddLogs(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddRunCommand(app, chosen, "logs", ShowLogs, "Print the output of rank 0 and the launcher");
  AddNumber(arguments, "--rank", options.rank, 0, kMostRanks - 1, "Only that of this rank");
  arguments.add_flag("--all", options.all, "That of every rank, and of mpirun")->excludes("--rank");
  AddNumber(arguments, "--tail", options.tail, int64_t{0}, std::numeric_limits<int64_t>::max(),
            "Only this many of the last lines of each log");
  arguments.add_flag("-f,--follow", options.follow, "Go on printing until the job ends");
}

void AddSave(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddRunCommand(app, chosen, "save", RequestSave,
                                            "Have the running job save, and wait until it has");
  AddTime(arguments, "--timeout", options.timeout, "How long to wait. Default: 10m");
}

void AddStop(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddRunCommand(
      app, chosen, "stop", RequestStop, "Have the running job save and end, and wait until it has");
  AddTime(arguments, "--timeout", options.timeout, "How long to wait. Default: 10m");
  arguments.add_flag("--now", options.now, "End the ranks without a save, as when they hang");
}

void AddCheckpoints(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddRunCommand(app, chosen, "checkpoints", ShowCheckpoints, "List a run's checkpoints");
  arguments.add_flag("--json", options.json, "Print one JSON object");
}

void AddRollback(CLI::App& app, Action& chosen) {
  auto [arguments, options] =
      AddRunCommand(app, chosen, "rollback", RollBack,
                    "Have a run go on from an earlier checkpoint, and set the later ones aside");
  AddStep(arguments, options.step, "The checkpoint to go back to");
  arguments.add_flag("--best", options.best, "Go back to the checkpoint with the best metric")
      ->excludes("--step");
}

void AddFork(CLI::App& app, Action& chosen) {
  auto [arguments, options] = AddRunCommand(
      app, chosen, "fork", Fork, "Make a new run that goes on from a checkpoint of another");
  arguments.add_option("NEW", options.new_dir, "The new run's directory, missing or empty")
      ->check(CheckNotEmpty)
      ->required();
  AddStep(arguments, options.step);
  arguments.add_flag("--best", options.best, "The run's checkpoint with the best metric")
      ->excludes("--step");
}

}  // namespace

void AddOperatingCommands(CLI::App& app, Action& chosen) {
  AddStatus(app, chosen);
  AddLogs(app, chosen);
  AddSave(app, chosen);
  AddStop(app, chosen);
  AddCheckpoints(app, chosen);
  AddRollback(app, chosen);
  AddFork(app, chosen);
}

}  // namespace convoy

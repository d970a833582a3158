// Describes the command line of `convoy` to CLI11: the groups of commands, and the kinds of value
// that their flags share.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace convoy {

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

// Each group is in a file of its own. `program` holds the words after the -- of `convoy run`.
void AddLaunchCommands(CLI::App& app, Action& chosen, const std::vector<std::string>& program);
void AddOperatingCommands(CLI::App& app, Action& chosen);
void AddFileCommands(CLI::App& app, Action& chosen);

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

inline CLI::Option* AddStep(
    CLI::App& arguments, std::optional<int64_t>& step,
    const char* description = "Which checkpoint of a run directory. Default: the newest good one") {
  return AddNumber(arguments, "--step", step, int64_t{0}, std::numeric_limits<int64_t>::max(),
                   description);
}

template <typename Target>
CLI::Option* AddTime(CLI::App& arguments, const std::string& name, Target& target,
                     const char* description, absl::Duration least = absl::Milliseconds(1)) {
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
  return arguments.add_option_function<std::string>(name, parse, description)->type_name("SECONDS");
}

inline std::string CheckNotEmpty(const std::string& text) {
  return text.empty() ? "it is empty" : "";
}

}  // namespace convoy

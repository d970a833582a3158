// Parses the command-line flags that the training programs share, with CLI11.
#pragma once

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "program/internal/flags.h"
#include "program/internal/token_flags.h"

namespace convoy::program {

// Accepts a decimal integer in the range. Pass it to `transform`, not `check`: it rewrites the
// text, since CLI11 would read 010 as octal.
CLI::Validator WholeNumber(int64_t least, int64_t most = 1'000'000'000'000);
// Accepts a number in the range. Pass it to `check`. Unlike CLI::Range, it refuses NaN.
CLI::Validator Number(double least, double most);
CLI::Validator NonEmptyPath();

// Adds an option that sets `path`, which must outlive `app`.
CLI::Option* AddPath(CLI::App& app, const std::string& name, std::filesystem::path& path,
                     const std::string& help);

// Adds --eval-data, with the help `eval_data`, and the flags for token files.
void AddTokenFlags(CLI::App& app, TokenFlags& flags, const std::string& eval_data);

// Adds an option that sets `value` to one of `choices`. --help shows the first as the default.
template <typename Value>
void AddChoice(CLI::App& app, const std::string& name, Value& value,
               const std::vector<std::pair<std::string, Value>>& choices, const std::string& help) {
  const auto set = [&value, choices](const std::string& text) {
    value = std::ranges::find(choices, text, &std::pair<std::string, Value>::first)->second;
  };
  app.add_option_function<std::string>(name, set, help)
      ->default_str(choices.front().first)
      ->check(CLI::IsMember(choices));
}

// The parts of the --help text that differ between the programs.
struct ProgramHelp {
  std::string name;
  std::string description;
  std::string data;
  std::string default_run_dir;
  std::string lr;
  std::string seed = "For the weights and the order of the samples";
};

// Parses into `flags`, which must outlive the parser. A program adds its own flags to `app()`.
class FlagParser {
 public:
  FlagParser(const ProgramHelp& help, CommonFlags& flags);

  CLI::App& app() { return app_; }
  absl::Status Parse(int argc, char** argv);

 private:
  CommonFlags& flags_;
  CLI::App app_;
};

}  // namespace convoy::program

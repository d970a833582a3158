// Parses the command-line flags that the example programs share, with CLI11.
#pragma once

#include <CLI/CLI.hpp>

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "examples/common/flags.h"

namespace example {

// Accepts a decimal integer in the range. Pass it to `transform`, not `check`: it rewrites the
// text, since CLI11 would read 010 as octal.
CLI::Validator WholeNumber(int64_t least, int64_t most = 1'000'000'000'000);
// Accepts a number in the range. Pass it to `check`. Unlike CLI::Range, it refuses NaN.
CLI::Validator Number(double least, double most);
CLI::Validator NonEmptyPath();

// The parts of the --help text that differ between the programs.
struct ProgramHelp {
  std::string name;
  std::string description;
  std::string data;
  std::string default_run_dir;
  std::string lr;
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

}  // namespace example

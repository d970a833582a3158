#pragma once

#include <CLI/CLI.hpp>

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "examples/common/flags.h"

namespace example {

// For `transform`, not `check`: it rewrites the text, since CLI11 would read 010 as octal.
CLI::Validator WholeNumber(int64_t least, int64_t most = 1'000'000'000'000);
// For `check`. Unlike CLI::Range, it refuses NaN.
CLI::Validator Number(double least, double most);
CLI::Validator NonEmptyPath();

// What --help says where the programs differ.
struct ProgramHelp {
  std::string name;
  std::string description;
  std::string data;
  std::string default_run_dir;
  std::string lr;
};

// Parses into `flags`, which must outlive it. A program adds flags of its own to `app()`.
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

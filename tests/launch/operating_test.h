// What the tests of the commands that operate a run share.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tests/launch/hosts_test.h"

namespace convoy::test {

MATCHER_P(Prints, text, absl::StrCat("exits with 0 and prints ", text)) {
  return arg.exit_code == 0 && ::testing::Value(arg.out, ::testing::ContainsRegex(text));
}

class OperatingTest : public SimulatedHostsTest {
 protected:
  // Returns `convoy NAME RUN_DIR FLAGS`.
  Command On(const std::string& name, const std::string& flags = "") const {
    return Convoy(name) + Command{run_dir()} + Words(flags);
  }
  ProcessResult Operate(const std::string& name, const std::string& flags = "") const {
    return RunProcess(On(name, flags));
  }

  // Returns the trainer without mpirun, in `directory` or else in the test's run directory.
  Command Alone(const std::string& arguments, const std::string& directory = "") const {
    return Environment() + Trainer(arguments) +
           Command{"run_dir=" + (directory.empty() ? run_dir() : directory)};
  }

  std::filesystem::path InRun(const std::string& name) const { return folder_ / "run" / name; }

  // Returns the contents of every file under `directory`, by its relative path.
  static std::map<std::string, std::string> FilesUnder(const std::filesystem::path& directory) {
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      files[entry.path().lexically_relative(directory)] =
          entry.is_regular_file() ? ReadFile(entry.path()) : "";
    }
    return files;
  }
};

}  // namespace convoy::test

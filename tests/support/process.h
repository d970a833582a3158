// Running real programs, alone or under the real mpirun.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace convoy::test {

using Command = std::vector<std::string>;

inline Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct ProcessResult {
  int exit_code = 0;  // 128 + N after signal N.
  std::string out;
  std::string err;
};
std::ostream& operator<<(std::ostream& stream, const ProcessResult& result);

// A child process whose output goes to files. The destructor ends it if it still runs.
class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool HasExited();

  // The output so far.
  std::string out() const { return ReadFile(directory_ / "out"); }
  std::string err() const { return ReadFile(directory_ / "err"); }

  // Throws, with the output, if the process has not ended after `timeout`.
  ProcessResult Wait(std::chrono::seconds timeout = std::chrono::seconds(120));

  // The process's own children, such as the ranks of an mpirun.
  std::vector<pid_t> Children() const;

 private:
  TempDirectory directory_;
  pid_t pid_ = 0;
  std::optional<int> exit_code_;
};

inline ProcessResult RunProcess(const Command& command) { return Process(command).Wait(); }

// `command` on `ranks` ranks of this machine, with no traffic beyond it.
Command UnderMpirun(int ranks, const Command& command);

// How often `part` occurs in `text`.
int CountOccurrences(const std::string& text, const std::string& part);

}  // namespace convoy::test

// Child processes and signals, for a program with one thread.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/internal/descriptor.h"

namespace convoy {

// While it lives, the signals that end, warn or suspend a job, and SIGCHLD, wait to be taken.
class Signals {
 public:
  Signals();
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  // Readable while one is waiting.
  int fd() const { return fd_.get(); }
  // The next that calls for an answer.
  std::optional<int> Take();
  // Who sent the last that was taken.
  pid_t sender() const { return sender_; }

 private:
  sigset_t previous_{};
  Descriptor fd_;
  pid_t sender_ = 0;
};

// What a scheduler may send to every process of a job, and a convoy program answers with a save.
inline constexpr std::array kSaveSignals = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2};

// What Ctrl-Z would have done, had it not been taken. Returns after `fg` or `bg`.
void SuspendThisProcess();

struct ChildOptions {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE to set, or NAME to unset.
  int output = -1;                       // Where its standard output goes; -1 for the parent's.
  int errors = -1;
  std::vector<int> blocked_signals;
  int signal_when_orphaned = SIGKILL;
};

// A process in a process group of its own, with no standard input. Destroying it kills the group.
class Child {
 public:
  static absl::StatusOr<Child> Start(const ChildOptions& options);

  Child(Child&& other) noexcept;
  Child& operator=(Child&&) = delete;
  ~Child() { Kill(); }

  pid_t pid() const { return pid_; }
  // Its wait status, once it has ended. Does not wait.
  std::optional<int> Poll();
  bool is_stopped() const;
  void SignalGroup(int signal) const;
  void Kill();

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  bool reaped_ = false;
  std::optional<int> status_;
};

// While it lives, descendants whose parent ends become this process's children. It then ends
// those, so it must outlive every Child.
class OrphanCatcher {
 public:
  OrphanCatcher();
  OrphanCatcher(const OrphanCatcher&) = delete;
  OrphanCatcher& operator=(const OrphanCatcher&) = delete;
  ~OrphanCatcher();

  // Those that it has caught, which are all children but `child`. The caller may reap them.
  std::vector<pid_t> Orphans(pid_t child = 0) const;

 private:
  const std::vector<pid_t> inherited_;  // From a shell that replaced itself with this program.
};

// Replaces this process. Returns errno if it cannot.
int Execute(std::vector<std::string> command);
std::vector<pid_t> ChildrenOf(pid_t parent);

// Such as "exited with status 1" or "was killed by SIGSEGV (Segmentation fault)".
std::string DescribeEnd(int wait_status);
std::string SignalName(int signal);
// The signal that killed a process, or, going by a shell's exit status, its command; else 0.
int SignalBehind(int wait_status);

std::filesystem::path PathOfThisProgram();
// Looks on PATH unless `name` has a slash. Nothing if there is no such program.
std::optional<std::filesystem::path> FindProgram(const std::string& name);

}  // namespace convoy

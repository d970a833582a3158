// Work that a stock hook puts off for one step, because it reads values from the GPU.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include "convoy/monitored/hook.h"

namespace convoy {

// The work is done when the next step has been queued, and before that step's AfterRun. So the GPU
// has a whole step to compute while the host reads. It is done earlier if anything depends on the
// step having been checked: a save, an evaluation, or the end of the session.
//
// Every rank puts off the same work, which may use collectives. Each session has one of these, and
// only the thread that runs the session may use it.
class LateWork {
 public:
  using Work = std::function<absl::Status(HookContext&)>;

  static LateWork& Of(const HookContext& context);

  // Whether hooks should put their work off, which is so in a job with GPUs.
  static bool IsWanted(const HookContext& context);

  // Adds work about the current step. `hook` names its owner in an error.
  void Add(const HookContext& context, std::string hook, Work work);

  // Does all work that has been added. After an error, every later call returns that error.
  absl::Status Finish(HookContext& context);

  // The end of the input may interrupt the ranks at different hooks. Every rank calls this
  // afterwards, and it drops the work that not all of them have added.
  absl::Status KeepOnlyWhatAllHave(Communicator& ranks);

 private:
  struct Entry {
    int64_t step = 0;
    std::string place;
    Work work;
  };

  std::deque<Entry> entries_;
  int64_t added_ = 0;
  absl::Status error_;
};

}  // namespace convoy

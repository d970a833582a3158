#pragma once

#include "collectives/engine.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// For code that not every rank runs. While it lives, a collective is an error that gives `reason`,
// where it would otherwise wait for ranks that never come.
class NoCollectives {
 public:
  NoCollectives(Job& job, const char* reason)
      : engine_(EngineOf(job.communicator())), previous_(engine_.SetRefusal(reason)) {}
  NoCollectives(const NoCollectives&) = delete;
  NoCollectives& operator=(const NoCollectives&) = delete;
  ~NoCollectives() { engine_.SetRefusal(previous_); }

 private:
  CollectiveEngine& engine_;
  const char* const previous_;
};

}  // namespace convoy

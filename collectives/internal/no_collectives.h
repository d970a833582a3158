// Guards code that only some ranks run against starting a collective.
#pragma once

#include "collectives/internal/collective_services.h"

namespace convoy {

// While this object lives, starting a collective is an error that quotes `reason`, instead of a
// wait for ranks that will never join it. The communicator and `reason` must outlive it.
class NoCollectives {
 public:
  NoCollectives(Communicator& communicator, const char* reason)
      : services_(communicator.services()), previous_(services_.SetRefusal(reason)) {}
  NoCollectives(const NoCollectives&) = delete;
  NoCollectives& operator=(const NoCollectives&) = delete;
  ~NoCollectives() { services_.SetRefusal(previous_); }

 private:
  CollectiveServices& services_;
  const char* const previous_;
};

}  // namespace convoy

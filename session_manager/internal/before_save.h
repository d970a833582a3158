// Lets an open session finish checking its last step before any Saver saves that step.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/status.h"

namespace convoy {

// A scaffold shares one of these with its savers and its sessions.
struct BeforeSave {
  using Check = std::function<absl::Status()>;

  // An error means that the step must not be saved.
  absl::Status Run() const {
    const std::shared_ptr<const Check> alive = check.lock();
    return alive ? (*alive)() : absl::OkStatus();
  }

  std::weak_ptr<const Check> check;
};

}  // namespace convoy

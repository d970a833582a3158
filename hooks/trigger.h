#pragma once

#include <cstdint>

#include "convoy/hooks/stock_hooks.h"

namespace convoy {

// Follows an Every. Steps fall due on all ranks together; time does not.
class Trigger {
 public:
  explicit Trigger(Every every) : every_(every) {}

  absl::Status Check() const {
    if (every_.steps >= 0 && every_.time >= absl::ZeroDuration()) return absl::OkStatus();
    return absl::InvalidArgumentError("Its period is negative. Use 0 for never.");
  }

  bool is_periodic() const { return every_.steps > 0 || has_time(); }

  bool DueByStep(int64_t step) const { return every_.steps > 0 && step % every_.steps == 0; }
  bool DueByTime(const Clock& clock) const {
    return has_time() && clock.Now() - since_ >= every_.time;
  }
  bool Due(int64_t step, const Clock& clock) const { return DueByStep(step) || DueByTime(clock); }

  void Restart(const Clock& clock) { since_ = clock.Now(); }
  absl::Time since() const { return since_; }

 private:
  bool has_time() const { return every_.time > absl::ZeroDuration(); }

  Every every_;
  absl::Time since_;
};

}  // namespace convoy

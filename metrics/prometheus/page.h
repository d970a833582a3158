// A run's latest metrics, and their form in Prometheus's text format, version 0.0.4.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "convoy/hooks/sinks.h"
#include "core/internal/mutex.h"

namespace convoy::prometheus {

// A metric's name is the value of a label, so any name is valid and no two collide. Thread-safe.
class Page {
 public:
  // Empties the page, for a new session.
  void Open(const RunRecord& run);
  // Removes the values of `first_step` and later steps.
  void DiscardFrom(int64_t first_step);
  void Set(int64_t step, const Summaries& summaries, absl::Time now);
  void Close();

  std::string Text() const;

 private:
  struct Value {
    int64_t step = 0;
    double value = 0;
  };
  struct Contents {
    std::string run_label;
    std::string info_labels;
    bool is_open = false;
    int64_t step = 0;
    std::optional<absl::Time> written;
    std::map<std::string, Value> values;
  };

  mutable Mutex mutex_;
  Contents contents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy::prometheus

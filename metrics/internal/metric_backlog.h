// The metrics that at least one sink has not made durable yet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/monitored/summary.h"

namespace convoy {

// Holds everything that was logged from first_step() on, in order. It keeps whole steps, so that a
// sink can be told to discard that step and later ones, and then be given them again. Not
// thread-safe.
class MetricBacklog {
 public:
  struct Entry {
    int64_t step = 0;
    Summaries summaries;
  };

  explicit MetricBacklog(int64_t first_step) : first_step_(first_step) {}

  // Convert to and from the bytes that a checkpoint stores.
  std::string Encode() const;
  static absl::StatusOr<MetricBacklog> Decode(const std::string& bytes);

  int64_t first_step() const { return first_step_; }
  // About how much memory the entries take.
  size_t bytes() const { return bytes_; }

  // A position counts all entries ever added, so it stays valid when earlier entries are dropped.
  const Entry& at(size_t position) const { return entries_.at(position - dropped_); }
  size_t end() const { return dropped_ + entries_.size(); }

  // The entry's step must not be lower than the previous entry's.
  void Add(Entry entry);
  // Whether `step` is the last one that was added, and has a summary of that name.
  bool LastStepHas(int64_t step, const std::string& name) const;
  // Drops the steps whose entries all lie before `position`. The last step is always kept, since
  // more may be added to it.
  void DropBefore(size_t position);

 private:
  int64_t first_step_;
  std::deque<Entry> entries_;
  std::set<std::string> last_names_;
  size_t dropped_ = 0;
  size_t bytes_ = 0;
};

// Returns about how much memory the summary takes.
size_t BytesOf(const Summary& summary);

}  // namespace convoy

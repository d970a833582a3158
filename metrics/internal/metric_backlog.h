// The metrics that not every sink has made durable yet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/monitored/summary.h"

namespace convoy {

// Holds all that was logged from first_step() on, in order. It holds whole steps, so that a sink
// can be told to forget that step and later ones, and be given them again.
class MetricBacklog {
 public:
  struct Entry {
    int64_t step = 0;
    Summaries summaries;
  };

  explicit MetricBacklog(int64_t first_step) : first_step_(first_step) {}

  // To and from the bytes in a checkpoint.
  std::string Encode() const;
  static absl::StatusOr<MetricBacklog> Decode(const std::string& bytes);

  int64_t first_step() const { return first_step_; }
  // About how much memory the entries take.
  size_t bytes() const { return bytes_; }

  // An entry's position counts all that were ever added, so dropping others does not change it.
  const Entry& at(size_t position) const { return entries_.at(position - dropped_); }
  size_t end() const { return dropped_ + entries_.size(); }

  // Steps never fall.
  void Add(Entry entry);
  // Whether `step` is the last one that was added, and has a summary of that name.
  bool LastStepHas(int64_t step, const std::string& name) const;
  // Drops the steps that lie wholly before `position`, but never the last, which may still grow.
  void DropBefore(size_t position);

 private:
  int64_t first_step_;
  std::deque<Entry> entries_;
  std::set<std::string> last_names_;
  size_t dropped_ = 0;
  size_t bytes_ = 0;
};

// About how much memory it takes.
size_t BytesOf(const Summary& summary);

}  // namespace convoy

// Which of a session's hooks logs which name, and whether more names are to be expected.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "convoy/monitored/hook.h"

namespace convoy {

// One rank's, for the thread that runs the session.
class HookMetrics {
 public:
  // `hook_names` must outlive it.
  explicit HookMetrics(const std::vector<std::string>& hook_names) : hook_names_(hook_names) {}
  static HookMetrics& Of(const HookContext& context);

  // The session says which hook it is about to call, by its place in the list.
  void set_caller(size_t hook) { caller_ = hook; }
  // A name belongs to the first hook that logs it, and is an error for any other.
  absl::Status Claim(const std::string& name);
  std::set<std::string> names() const;

  // A stock hook that logs periodically calls the first in AfterCreateSession, and the second once
  // it has had its turn. Hooks that run on the chief alone do not count.
  static void ExpectNames(const HookContext& context);
  static void NamesHaveCome(const HookContext& context, bool from_evaluation = false);
  // Whether there has been an evaluation, and all those hooks have had a turn. The same on every
  // rank.
  bool knows_all_names() const { return has_evaluated_ && expected_.empty(); }

 private:
  const std::vector<std::string>& hook_names_;
  size_t caller_ = 0;
  std::map<std::string, size_t> owners_;
  std::set<size_t> expected_;
  bool has_evaluated_ = false;
};

// Replaces the scalars that share a name with one, their mean, as for a step's own metrics.
Summaries AverageRepeats(Summaries summaries);

}  // namespace convoy

// Tracks which of a session's hooks logs each metric name, and whether any hook has yet to log its
// names for the first time.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "convoy/monitored/hook.h"

namespace convoy {

// Each rank has its own. Only the thread that runs the session may use it.
class HookMetrics {
 public:
  // `hook_names` must outlive this object.
  explicit HookMetrics(const std::vector<std::string>& hook_names) : hook_names_(hook_names) {}
  static HookMetrics& Of(const HookContext& context);

  // The session calls this before each call of a hook, with the hook's index in its list.
  void set_caller(size_t hook) { caller_ = hook; }
  // Assigns `name` to the current hook. Fails if another hook has logged that name before.
  absl::Status Claim(const std::string& name);
  std::set<std::string> names() const;

  // Logs a number that convoy reports unasked, without claiming its name. If an op or a hook logs
  // that name too, the program's values stand, and convoy's are dropped from then on.
  static void Offer(const HookContext& context, std::string name, double value);
  // Returns whether the values under `name` come from Offer.
  bool is_offered(const std::string& name) const { return offered_.contains(name); }
  // Drops what has been offered under `name` and not yet delivered, and all later offers.
  static void Withdraw(const HookContext& context, const std::string& name);

  // A stock hook that logs periodically calls ExpectNames in AfterCreateSession, and NamesHaveCome
  // once it has first been due. ExpectNames ignores a hook that runs on the chief alone.
  static void ExpectNames(const HookContext& context);
  static void NamesHaveCome(const HookContext& context, bool from_evaluation = false);
  // Returns whether an evaluation has run, and every hook that called ExpectNames has called
  // NamesHaveCome. The result is the same on every rank.
  bool knows_all_names() const { return has_evaluated_ && expected_.empty(); }

 private:
  const std::vector<std::string>& hook_names_;
  size_t caller_ = 0;
  std::map<std::string, size_t> owners_;
  std::set<std::string> offered_;
  std::set<std::string> withdrawn_;
  std::set<size_t> expected_;
  bool has_evaluated_ = false;
};

// Replaces scalars that have the same name with their mean, as is done for a step's own metrics.
Summaries AverageRepeats(Summaries summaries);

}  // namespace convoy

// Decides on a resume whether a setting takes its saved value or the one that the program gives.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// Some numbers are set by the program and may then change during the run, such as a learning rate
// or a parameter's requires_grad. This saves both the initial ("given") and the current value of
// each. On a resume, the program's value wins if it differs from the saved initial value. Otherwise
// the saved current value is restored.
//
// A program may also edit such a number between two calls of Train. The edit wins over checkpoints
// that were saved before it. A restarted program may also restore a later checkpoint, and then the
// edit wins only if it differs from the one that the run has already made. For that comparison, a
// call of Train that the run is already past leaves the numbers as it did the first time. So even
// an edit such as `rate *= 0.1` comes out as it did then.
//
// All ranks use the chief's given values and edits.
class ProgramValues final : public State, public StepListener {
 public:
  using Values = std::map<std::string, double>;

  struct Saved {
    double given = 0;
    double value = 0;
  };

  // `read` returns the current numbers, always under the same keys, and `write` sets them all.
  ProgramValues(Job& job, std::function<Values()> read, std::function<void(const Values&)> write)
      : job_(job), read_(std::move(read)), write_(std::move(write)) {}

  // Call it before adding the state `owner`, whose Restore may then use the methods below.
  static void AddTo(Scaffold& scaffold, const std::string& owner,
                    const std::shared_ptr<ProgramValues>& values);

  // Whether the checkpoint has any of these numbers. One in the first release's format has none.
  bool were_saved() const { return !saved_.empty(); }
  std::optional<Saved> saved(const std::string& key) const;
  // The value that the program gave at its start.
  double given(const std::string& key) const { return given_.at(key); }
  // The value of the program's latest edit between calls of Train, or given(key) if it made none.
  double latest_given(const std::string& key) const;

  // Returns the program's value if it wins over the saved one, and nullopt otherwise. `given_then`
  // is the value that the saving program started with.
  std::optional<double> Override(const std::string& key, double given_then) const;
  // Returns the value that the number should have after the restore.
  double Choose(const std::string& key) const;

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void TrainingBegins() override;
  void SessionBegins(int64_t /*global_step*/) override { settled_ = read_(); }
  void StepBegins(Step& /*step*/) override;
  void SessionEnds() override;

 private:
  // What a number was when one call of Train ended, and when the next one began.
  struct Edit {
    double before = 0;
    double value = 0;
    // The call of Train that the edit preceded, counting from 1. It is 0 if there was no edit.
    int64_t training = 0;
  };

  struct SavedWithEdit : Saved {
    Edit last_edit;
  };

  bool Wins(const std::string& key, const Edit& edit) const;
  Edit LastEditOfRun(const std::string& key) const;

  Job& job_;
  const std::function<Values()> read_;
  const std::function<void(const Values&)> write_;
  bool has_stepped_ = false;  // In the current call of Train.
  int64_t trainings_ = 0;
  mutable Values given_;  // Mutable because Save fills it in if a Saver is used without a session.
  mutable Values settled_;  // The values as last saved or restored. Empty if a step has run since.
  std::map<std::string, Edit> edits_;
  Values at_start_;  // Of the current call of Train, before the program's edits.

  // These fields describe the checkpoint that was last restored.
  std::map<std::string, SavedWithEdit> saved_;
  int64_t saved_in_training_ = 0;
};

}  // namespace convoy

// Tells the numbers that a run has changed from those that its user has changed in the program.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// Some numbers are given by the program and may change as it runs, such as a learning rate or a
// parameter's requires_grad. This saves what each was at the start, beside what it is. So a resume
// can let a number that the program now gives differently win, and bring back any other.
//
// A program may also change such a number between two calls of Train. That change wins over the
// checkpoints that were saved before it. A restarted program meets later checkpoints too, and there
// the change wins only if it is not the one that the run has already made.
// What counts as given is the chief's, on all ranks.
class ProgramValues final : public State, public StepListener {
 public:
  using Values = std::map<std::string, double>;

  struct Saved {
    double given = 0;
    double value = 0;
  };

  // `read` gives the numbers as they are, always under the same keys.
  ProgramValues(Job& job, std::function<Values()> read) : job_(job), read_(std::move(read)) {}

  // Call it before adding the state `owner`, whose Restore may then use the methods below.
  static void AddTo(Scaffold& scaffold, const std::string& owner,
                    const std::shared_ptr<ProgramValues>& values);

  // Whether the checkpoint has any of these numbers. The first release saved none.
  bool were_saved() const { return !saved_.empty(); }
  std::optional<Saved> saved(const std::string& key) const;
  // What the program gave at its start.
  double given(const std::string& key) const { return given_.at(key); }
  // The same, unless the program has changed it since, between calls of Train.
  double latest_given(const std::string& key) const;

  // The program's value if that wins over the saved one, which began as `given_then`.
  std::optional<double> Override(const std::string& key, double given_then) const;
  // What the number should be after the restore.
  double Choose(const std::string& key) const;

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  void TrainingBegins() override;
  void SessionBegins(int64_t /*global_step*/) override { settled_ = read_(); }
  void StepBegins(Step& /*step*/) override { settled_.clear(); }

 private:
  // A change between two trainings.
  struct Edit {
    double before = 0;
    double value = 0;
    int64_t training = 0;  // The one that it came before, counting from 1. It is 0 for no edit.
  };

  struct SavedWithEdit : Saved {
    Edit last_edit;
  };

  bool Wins(const std::string& key, const Edit& edit) const;
  Edit LastEditOfRun(const std::string& key) const;

  Job& job_;
  const std::function<Values()> read_;
  int64_t trainings_ = 0;
  mutable Values given_;    // A Saver without a session may be the first to ask.
  mutable Values settled_;  // As last saved or restored; empty if a step has run since.
  std::map<std::string, Edit> edits_;

  // Of the checkpoint that was last restored.
  std::map<std::string, SavedWithEdit> saved_;
  int64_t saved_in_training_ = 0;
};

}  // namespace convoy

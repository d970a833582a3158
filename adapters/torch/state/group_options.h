// Saves and restores the hyperparameters of an optimizer's parameter groups.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adapters/torch/state/optimizer_kind.h"
#include "adapters/torch/state/program_values.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// On a resume, an option takes the program's value if the program now sets it differently than
// before. Any other option takes its saved value, which a schedule may have changed. Groups are
// matched to saved groups by the names of their parameters.
class GroupOptions {
 public:
  // `parameters` names the tensors that the optimizer updates, each one once.
  GroupOptions(Job& job, torch::optim::Optimizer& optimizer, const OptimizerKind& kind,
               const NamedTensors& parameters, const DataParallelOptions& options);

  // Add the result to the scaffold before the state that calls Restore.
  const std::shared_ptr<ProgramValues>& program_values() const { return values_; }

  // Each option is saved under `prefix`, followed by the group's number and the option's name.
  void Save(StateWriter& writer, const std::string& prefix) const;
  absl::Status Restore(StateReader& reader, const std::string& prefix) const;

 private:
  using Numbers = OptimizerKind::Numbers;

  struct SavedGroup {
    Numbers values;
    Numbers given;  // The values that the saving program started with.
  };

  std::vector<SavedGroup> ReadSavedGroups(StateReader& reader, const std::string& prefix) const;
  std::vector<size_t> SourcesOf(size_t group, size_t saved_groups) const;
  Numbers Choose(size_t group, const SavedGroup* saved) const;
  void LogChanges(size_t group, const SavedGroup& saved, const Numbers& chosen) const;
  std::string Describe(size_t group) const;

  Job& job_;
  torch::optim::Optimizer& optimizer_;
  const OptimizerKind& kind_;
  const std::string name_;
  const std::optional<bool> restores_rates_;
  std::vector<std::vector<std::string>> members_;  // The names of each group's parameters.
  std::vector<double> rates_in_create_;
  std::shared_ptr<ProgramValues> values_;
};

}  // namespace convoy

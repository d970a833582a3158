// The options of an optimizer's groups in the checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adapters/torch/state/optimizer_kind.h"
#include "adapters/torch/state/program_values.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// On a resume, an option that the program now gives differently wins, and any other gets its saved
// value, which a schedule may have changed. A group is known by the names of its parameters.
class GroupOptions {
 public:
  // `parameters` are as the optimizer has them, with no tensor twice.
  GroupOptions(Job& job, torch::optim::Optimizer& optimizer, const OptimizerKind& kind,
               const NamedTensors& parameters, const DataParallelOptions& options);

  // It must be in the scaffold, before the state that calls Restore.
  const std::shared_ptr<ProgramValues>& program_values() const { return values_; }

  // The names start with `prefix`, and go on with the group's number.
  void Save(StateWriter& writer, const std::string& prefix) const;
  absl::Status Restore(StateReader& reader, const std::string& prefix) const;

 private:
  using Numbers = OptimizerKind::Numbers;

  struct SavedGroup {
    Numbers values;
    Numbers given;  // By the program that saved them.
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

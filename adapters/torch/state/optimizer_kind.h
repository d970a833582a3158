// Describes the options and the per-parameter state of each of libtorch's optimizers, so that they
// can be saved and restored.
#pragma once

#include <torch/optim/optimizer.h>

#include <map>
#include <memory>
#include <string>

#include "convoy/session_manager/state.h"

namespace convoy {

class OptimizerKind {
 public:
  using Options = torch::optim::OptimizerOptions;
  using ParamState = torch::optim::OptimizerParamState;
  using Numbers = std::map<std::string, double>;

  // Returns the kind of the libtorch optimizer that `optimizer` is or derives from, or null.
  static const OptimizerKind* OfStock(const torch::optim::Optimizer& optimizer);
  // Returns the kind for a user's own optimizer whose options implement get_lr. This kind knows
  // only the learning rate, and no state.
  static const OptimizerKind& Own();

  virtual ~OptimizerKind() = default;

  // The name is part of each saved option's name, so that a checkpoint of another kind of optimizer
  // is refused.
  virtual std::string name() const = 0;
  // Whether `optimizer` has exactly this type. A subclass does not, and may have more state.
  virtual bool IsExactly(const torch::optim::Optimizer& optimizer) const = 0;

  // These get, set and save one group's options. The keys of Numbers are the names that follow
  // `prefix` in a checkpoint.
  virtual Numbers NumbersOf(Options& options) const = 0;
  virtual void SetNumbers(Options& options, const Numbers& numbers) const = 0;
  virtual void SaveOptions(StateWriter& writer, const std::string& prefix,
                           Options& options) const = 0;

  // These save and restore one parameter's state. RestoreState returns null if the parameter had
  // never been updated. `options` belongs to the parameter's group, or is null if it has none. If
  // those options need state that the checkpoint lacks, RestoreState creates it.
  virtual void SaveState(StateWriter& writer, const std::string& prefix,
                         ParamState& state) const = 0;
  virtual std::unique_ptr<ParamState> RestoreState(StateReader& reader, const std::string& prefix,
                                                   const at::Tensor& parameter,
                                                   const Options* options) const = 0;
};

}  // namespace convoy

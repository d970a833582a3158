// What each of libtorch's optimizers has in the way of options and state.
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

  // That of the stock optimizer which it is or derives from; null if there is none.
  static const OptimizerKind* OfStock(const torch::optim::Optimizer& optimizer);
  // For any other whose options have get_lr. It knows that one option, and no state.
  static const OptimizerKind& Own();

  virtual ~OptimizerKind() = default;

  // It is in the names of the saved options, so that another optimizer's checkpoint does not fit.
  virtual std::string name() const = 0;
  // False for a subclass, which may have more state.
  virtual bool IsExactly(const torch::optim::Optimizer& optimizer) const = 0;

  // A group's options, by the names that follow `prefix` in a checkpoint.
  virtual Numbers NumbersOf(Options& options) const = 0;
  virtual void SetNumbers(Options& options, const Numbers& numbers) const = 0;
  virtual void SaveOptions(StateWriter& writer, const std::string& prefix,
                           Options& options) const = 0;

  // One parameter's state. It is null if the parameter had not been stepped. `options` are those of
  // its group, if it is in one: the state gains what they need and the saved ones did not.
  virtual void SaveState(StateWriter& writer, const std::string& prefix,
                         ParamState& state) const = 0;
  virtual std::unique_ptr<ParamState> RestoreState(StateReader& reader, const std::string& prefix,
                                                   const at::Tensor& parameter,
                                                   const Options* options) const = 0;
};

}  // namespace convoy

// The model and its optimizer, behind an interface that keeps libtorch out of the rest of
// convoy-train. torch_learner.cc implements it, and no_learner.cc replaces that file in a build
// whose libtorch cannot load an exported model.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/session_manager/scaffold.h"
#include "train/flags.h"
#include "train/rows.h"

namespace convoy::train {

// Use it only on the thread that runs the session. Its methods throw their errors.
class Learner {
 public:
  virtual ~Learner() = default;

  virtual std::vector<ModelInput> inputs() const = 0;
  // The names of the model's state_dict.
  virtual std::vector<std::string> tensor_names() const = 0;

  // Returns the training op, whose value is the loss. It makes one update from the rows that `rows`
  // gives this rank. The learner must outlive the scaffold's sessions.
  virtual AnyOp AddTrainOp(Scaffold& scaffold, std::function<Rows(Step&)> rows) = 0;
  virtual void SetLearningRate(double rate) = 0;

  // Logs "loss" and the model's other outputs for `rows`, weighted by their samples or tokens.
  virtual void Evaluate(const Rows& rows, MetricLog& log) = 0;
  // Returns the loss of `rows` in evaluation mode.
  virtual Score ScoreOf(const Rows& rows) = 0;

  // The peak of this rank's memory on its GPU, or std::nullopt on the CPU.
  virtual std::optional<int64_t> PeakGpuBytes() const = 0;
};

// Chooses the device, loads the model, and adds it and its optimizer to the scaffold. Every rank
// calls it. `flags` must outlive the learner, and the learner the scaffold's sessions.
absl::StatusOr<std::unique_ptr<Learner>> AddLearner(Scaffold& scaffold, const Flags& flags);

}  // namespace convoy::train

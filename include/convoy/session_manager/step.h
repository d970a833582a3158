// One training step as its ops see it, and a listener that is told when steps begin and end.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "convoy/core/tensor.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/metrics.h"
#include "convoy/session_manager/op.h"

namespace convoy {

namespace detail {

// What an optimizer has found out about a step's gradients. See Step::BadGradient.
struct GradientFinding {
  bool is_bad = false;
  bool overflowed = false;  // Whether the loss scaler has skipped the update, which is not bad.
  std::string name;
  bool is_own = false;
};

// Where a step is in its loops over the parts. See session_manager/internal/parts.h.
struct PartRecord {
  struct Loss {
    int part = 0;
    Value value;
    double samples = 0;
  };

  int64_t loops = 0;           // How many loops have begun.
  std::optional<int> current;  // The number of the part that is being computed.
  double samples = 0;          // Those of this rank's finished parts in the latest loop.
  std::vector<Loss> losses;
};

// The part of a Step that the session and the guards write. Step's methods explain the fields.
struct StepRecord {
  int64_t ops_begun = 0;
  int64_t batches_to_skip = 0;
  bool checks_gradients = false;
  AnyOp loss_op;
  Value loss;
  PartRecord parts;
  // Findings that are still on the GPU. Each function waits for one, and may throw.
  mutable std::vector<std::function<GradientFinding()>> late_findings;
  // If this is set, it returns the memory of a value that is a tensor library's scalar on the GPU.
  std::optional<ConstTensorView> (*view_on_gpu)(const Value&) = nullptr;
};

}  // namespace detail

// One run of a training op, in which every rank takes part. An op receives it by taking a Step& as
// its first argument. Use it only on the thread that runs the session.
class Step : public MetricLog {
 public:
  // Sessions create steps. Create one yourself only to test code that takes a Step.
  Step(Job& job, int64_t number) : job_(&job), number_(number) {}

  // The step's number, from 1. It becomes the global step once the step has completed.
  int64_t number() const { return number_; }

  Job& job() const { return *job_; }
  Communicator& communicator() const { return job_->communicator(); }

  // This rank's weight in the mean of the gradients: the number of samples, or tokens, over which
  // its loss is averaged. It is 1 until set_samples or the input sets it.
  double samples() const { return samples_; }
  // Sets samples(), and throws unless the count is finite and 0 or more. Call it before the
  // backward pass. A step with micro-batches may call it before each one. DataParallel then weights
  // each micro-batch by its samples, and the metrics logged during it get the same weight.
  void set_samples(double samples);
  // Sets samples(), unless set_samples has been called in this step. It is meant for a source of
  // input, such as a Sampler.
  void OfferSamples(double samples) {
    if (weighings_.all == 0) samples_ = samples;
  }

  // Counts of the calls of set_samples in one step.
  struct Weighings {
    int64_t all = 0;    // The number of calls.
    int64_t empty = 0;  // The number of calls that passed 0.
  };
  // How often set_samples has been called in this step so far.
  const Weighings& weighings() const { return weighings_; }

  // How many ops have begun in this step. Code that several ops call can tell them apart by it.
  int64_t ops_begun() const { return record_.ops_begun; }

  // How many batches the input must skip before this step's batch, because a guard has rolled the
  // training back to leave them out. Samplers and pipelines skip them automatically.
  int64_t batches_to_skip() const { return record_.batches_to_skip; }

  // Returns a guard object. While it lives, the progress line, the sinks, profiler traces and
  // straggler warnings count this rank's time as waiting for input. Waits on a Queue are counted
  // automatically.
  [[nodiscard]] std::shared_ptr<const void> ReadingInput() const;
  // Blocks until `is_ready` returns true, for example until other threads have filled a buffer. It
  // polls every millisecond, and the wait counts as input time and toward the hang timeout. It
  // throws the job's error if a thread or a rank fails, and EndOfInput once the session's threads
  // have been told to stop.
  void WaitForInput(const std::function<bool()>& is_ready) const;

  // Whether a guard needs to know if this step's averaged gradients are finite. Pass it to
  // GradientSync::Begin, whose check makes the host wait for a GPU. It is the same on every rank.
  bool checks_gradients() const { return record_.checks_gradients; }

  // The first gradient of a step that held a NaN or an infinity.
  struct BadGradient {
    // The name of the gradient's parameter. It may be empty.
    std::string name;
    // Whether the gradient is known to have been non-finite on this rank, before averaging.
    bool is_own = false;
  };
  // True unless an optimizer, or a call of MarkGradientsNotFinite, has found this step's gradients
  // not finite. On a GPU, this and bad_gradient wait until the step's updates have been made.
  bool gradients_finite() const { return !bad_gradient(); }
  // The gradient that was found not finite, if any.
  const std::optional<BadGradient>& bad_gradient() const;
  // Whether an update was left out, because of a bad gradient or to lower the loss scale.
  bool skipped_update() const { return !gradients_finite() || overflowed_; }

  // Tells the guards that the averaged gradients hold a NaN or an infinity. Only the first call in
  // a step counts. DataParallel and ShardedOptimizer do that for you; a program with its own
  // GradientSync calls it on every rank. The arguments are the fields of BadGradient.
  void MarkGradientsNotFinite(std::string name = "", bool is_own = false) {
    if (!bad_gradient_) bad_gradient_ = BadGradient{std::move(name), is_own};
  }

  // This rank's value of the step's first training op, or std::nullopt if that is not a scalar. If
  // the op has a loop over parts, it is the mean loss of this rank's. Valid once the step has
  // completed.
  std::optional<double> loss() const { return record_.loss.Scalar(); }
  // The training op whose value loss() returns.
  const AnyOp& loss_op() const { return record_.loss_op; }

  // For the library.
  detail::StepRecord& record() { return record_; }
  const detail::StepRecord& record() const { return record_; }
  void Note(const detail::GradientFinding& finding) const;
  bool is_known_bad() const { return bad_gradient_.has_value(); }  // It never waits.
  // Gives the metrics so far the present weight, and goes on as a new step with `samples` would.
  void RestartWeighing(double samples) {
    WeighValuesSoFar(std::exchange(samples_, samples));
    weighings_ = {};
  }

 private:
  Job* job_;
  int64_t number_;
  double samples_ = 1;
  Weighings weighings_;
  // These two are mutable because reading them takes in the late findings.
  mutable std::optional<BadGradient> bad_gradient_;
  mutable bool overflowed_ = false;
  detail::StepRecord record_;
};

// Callbacks for the start and end of each session, step and evaluation. Register one with
// Scaffold::AddStepListener. Unlike a hook, it also sees steps that run on the raw session. Every
// method is optional, and is called on the thread that runs the session.
class StepListener {
 public:
  virtual ~StepListener() = default;

  // Called once for each SessionManager, and so for each call of Train, before the state is
  // restored or initialized. The state is then still as the program set it up. It may throw.
  virtual void TrainingBegins() {}

  // Called when a SessionManager has restored or initialized the state, before the session's
  // threads start. It is called again after each recovery, and may throw.
  virtual void SessionBegins(int64_t /*global_step*/) {}

  // Called when a session is closed, whether or not it has failed. It may throw.
  virtual void SessionEnds() {}

  // Called before the step's first op. It may throw.
  virtual void StepBegins(Step& /*step*/) {}

  // Called after the step's ops, if all of them succeeded. It may use collectives, and may throw.
  virtual void OpsEnd(Step& /*step*/) {}

  // Called last in every step, when the Step may no longer be used. `completed` is false if the
  // step failed or reached the end of the input, in which case it does not count.
  virtual void StepEnds(bool /*completed*/) noexcept {}

  // In a run that is computed in parts, this is called before each part, after each loop over the
  // parts, and before each batch of an evaluation. Seed a generator from `key`, and its numbers do
  // not depend on the number of ranks. It may throw.
  virtual void RandomStreamBegins(uint64_t /*key*/) {}

  // Called before an evaluation. It may throw.
  virtual void EvaluationBegins() {}
  // Called after an evaluation, even a failed one, to restore whatever the evaluation may have
  // changed. It may throw.
  virtual void EvaluationEnds() {}

  // Called before each call of a hook, and before each op that only hooks have fetched. `key`
  // identifies that call, and is the same in a resumed run, whatever other hooks there are. It may
  // throw.
  virtual void HookBegins(uint64_t /*key*/) {}
  // Called after one or more calls of HookBegins, to restore whatever hooks must not disturb, such
  // as the training's random number generator. It may throw.
  virtual void HooksEnd() {}
};

}  // namespace convoy

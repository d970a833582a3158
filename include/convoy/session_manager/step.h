// One step of training as its ops see it, and how to hear of steps as they begin and end.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/metrics.h"
#include "convoy/session_manager/op.h"

namespace convoy {

namespace detail {

// The part of a Step that the session and the guards write. Step's methods explain the fields.
struct StepRecord {
  int64_t ops_begun = 0;
  int64_t batches_to_skip = 0;
  bool checks_gradients = false;
  AnyOp loss_op;
  Value loss;
};

}  // namespace detail

// One run of a training op, which every rank makes. For the thread that runs the session.
class Step : public MetricLog {
 public:
  // Sessions make steps. So may a test of code that takes one.
  Step(Job& job, int64_t number) : job_(&job), number_(number) {}

  // The global step once this one is done: 1 in the first.
  int64_t number() const { return number_; }

  Job& job() const { return *job_; }
  Communicator& communicator() const { return job_->communicator(); }

  // This rank's weight in the mean of the gradients: how many samples, or tokens, its loss is the
  // mean of. It is 1 until it is set or offered.
  double samples() const { return samples_; }
  // Call it before the backward pass. A step with micro-batches may call it before each, and a
  // DataParallel then counts each by its samples. So does a metric that is logged meanwhile.
  void set_samples(double samples);
  // For an input, such as a Sampler: sets the samples, unless set_samples has been called.
  void OfferSamples(double samples) {
    if (weighings_.all == 0) samples_ = samples;
  }

  struct Weighings {
    int64_t all = 0;
    int64_t empty = 0;  // Those that gave 0.
  };
  // Counts the calls of set_samples so far.
  const Weighings& weighings() const { return weighings_; }

  // How many ops have begun in this step, which tells one op's calls from another's.
  int64_t ops_begun() const { return record_.ops_begun; }

  // How many batches the input must pass over first, since a guard has rolled this step back. A
  // Sampler does so by itself.
  int64_t batches_to_skip() const { return record_.batches_to_skip; }

  // Time counts as input for as long as the result lives, in traces and when a rank is slow. Waits
  // for a Queue count by themselves.
  [[nodiscard]] std::shared_ptr<const void> ReadingInput() const;
  // Waits, as for input, until `is_ready` says so: such as until other threads have filled a
  // buffer. It asks every millisecond, and counts toward the hang timeout. It throws the job's
  // error if a thread or a rank fails, and EndOfInput once the session's threads are told to stop.
  void WaitForInput(const std::function<bool()>& is_ready) const;

  // Whether a guard asks if the averaged gradients are finite. On a GPU that makes the host wait,
  // so it is found out only then. The same on every rank.
  bool checks_gradients() const { return record_.checks_gradients; }

  struct BadGradient {
    std::string name;     // Of the first that was not finite; may be empty.
    bool is_own = false;  // Whether it is known to have been so on this rank, before averaging.
  };
  // Whether the averaged gradients were finite. A DataParallel marks the step if not; a program
  // with a GradientSync of its own does so itself, on every rank.
  bool gradients_finite() const { return !bad_gradient_; }
  const std::optional<BadGradient>& bad_gradient() const { return bad_gradient_; }
  void MarkGradientsNotFinite(std::string name = "", bool is_own = false) {
    if (!bad_gradient_) bad_gradient_ = BadGradient{std::move(name), is_own};
  }

  // Once the step is done: the value of its first training op on this rank, if that is a scalar.
  std::optional<double> loss() const { return record_.loss.Scalar(); }
  const AnyOp& loss_op() const { return record_.loss_op; }

  // For the library.
  detail::StepRecord& record() { return record_; }

 private:
  Job* job_;
  int64_t number_;
  double samples_ = 1;
  Weighings weighings_;
  std::optional<BadGradient> bad_gradient_;
  detail::StepRecord record_;
};

// Told of every session, step and evaluation, on the thread that runs the session.
class StepListener {
 public:
  virtual ~StepListener() = default;

  // Once for each SessionManager, and so for each call of Train, while the state is still as the
  // program has set it up: before it is restored or initialized. It may throw.
  virtual void TrainingBegins() {}

  // When a SessionManager has restored or initialized the state, so again after a recovery, and
  // before the session's threads start. It may throw.
  virtual void SessionBegins(int64_t /*global_step*/) {}

  // Before any op. It may throw.
  virtual void StepBegins(Step& /*step*/) {}

  // After the ops, if all of them have succeeded. It may use collectives, and may throw.
  virtual void OpsEnd(Step& /*step*/) {}

  // After the ops. A step that is not `completed` failed or met the end of the input, and does not
  // count. The Step is not valid afterwards.
  virtual void StepEnds(bool /*completed*/) noexcept {}

  // Around an evaluation, also one that fails: the second puts back whatever the evaluation may
  // have changed. They may throw.
  virtual void EvaluationBegins() {}
  virtual void EvaluationEnds() {}

  // Before each call of a hook, and before each op that only hooks have fetched. `key` stands for
  // that call: it is the same in a resumed run, whatever other hooks there are. After one or more
  // of these comes HooksEnd, which puts back what hooks must not disturb. They may throw.
  virtual void HookBegins(uint64_t /*key*/) {}
  virtual void HooksEnd() {}
};

}  // namespace convoy

#include "convoy/torch/weight_snapshot.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/model/module_tensors.h"
#include "core/internal/mutex.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

std::string Describe(const NamedTensors& tensors, size_t index) {
  if (index >= tensors.size()) return "nothing";
  return absl::StrCat("'", tensors[index].first, "' ", c10::str(tensors[index].second.sizes()));
}

}  // namespace

class WeightSnapshot::Copies final : public StepListener {
 public:
  struct Version {
    int64_t step = 0;
    NamedTensors tensors;
  };

  Copies(NamedTensors live, Every every) : live_(std::move(live)), every_(every) { Take(0); }

  void SessionBegins(int64_t global_step) override { Take(global_step); }

  void StepBegins(Step& step) override {
    const int64_t done = step.number() - 1;
    if (IsDue(done, step.job().services().training_times()) && done != latest()->step) Take(done);
  }

  // A Version is immutable, so a reader blocks neither training nor other readers.
  std::shared_ptr<const Version> latest() const {
    const MutexLock lock(mutex_);
    return latest_;
  }

 private:
  bool IsDue(int64_t done, const TrainingTimes& times) const {
    if (every_.steps > 0 && done % every_.steps == 0) return true;
    const int64_t period = absl::ToInt64Nanoseconds(every_.time);
    return period > 0 && times[1] / period != times[2] / period;
  }

  void Take(int64_t step) {
    auto version = std::make_shared<Version>(Version{.step = step, .tensors = live_});
    for (auto& [name, tensor] : version->tensors) tensor = tensor.detach().clone();
    const MutexLock lock(mutex_);
    latest_.swap(version);
  }

  const NamedTensors live_;
  const Every every_;
  mutable Mutex mutex_;
  std::shared_ptr<Version> latest_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<WeightSnapshot> WeightSnapshot::Create(Scaffold& scaffold,
                                                      const torch::nn::Module& model, Every every) {
  if (every.steps < 0 || every.time < absl::ZeroDuration()) {
    return absl::InvalidArgumentError("A weight snapshot's period is negative. Use 0 for never.");
  }
  auto copies = std::make_shared<Copies>(TensorsOf(model), every);
  scaffold.AddStepListener(copies);
  return WeightSnapshot(std::move(copies));
}

WeightSnapshot::WeightSnapshot(std::shared_ptr<const Copies> copies) : copies_(std::move(copies)) {}

int64_t WeightSnapshot::step() const { return copies_->latest()->step; }

absl::StatusOr<int64_t> WeightSnapshot::CopyInto(torch::nn::Module& model) const {
  const auto version = copies_->latest();
  const NamedTensors& from = version->tensors;
  const NamedTensors to = TensorsOf(model);
  for (size_t i = 0; i < from.size() || i < to.size(); ++i) {
    if (i < from.size() && i < to.size() && from[i].first == to[i].first &&
        from[i].second.sizes() == to[i].second.sizes()) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat("The weight snapshot has ", Describe(from, i),
                                                   " where the model has ", Describe(to, i),
                                                   ". Copy it into a model of the same kind."));
  }
  const c10::NoGradGuard no_grad;
  for (size_t i = 0; i < from.size(); ++i) to[i].second.copy_(from[i].second);
  return version->step;
}

}  // namespace convoy

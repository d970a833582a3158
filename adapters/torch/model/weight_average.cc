#include "adapters/torch/model/weight_average.h"

#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "adapters/torch/tensor_spec.h"
#include "core/internal/mutex.h"
#include "hooks/internal/saved_numbers.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {

struct WeightAverage::Average {
  at::Tensor values;
  // The parameter's version when `values` was last valid for it, or nullopt before the first
  // update.
  std::optional<int64_t> version;
};

namespace {

// Maps each parameter in the process to its average. Ranks that run as threads of one process share
// no parameters, so their entries never collide.
class AverageRegistry {
 public:
  static AverageRegistry& Get() {
    // Never destroyed, because libtorch may have shut down by the time its tensors would be freed.
    static auto* const kRegistry = new AverageRegistry;
    return *kRegistry;
  }

  // A null `average` removes the parameter's entry.
  void Set(const at::Tensor& parameter, std::shared_ptr<const WeightAverage::Average> average) {
    const MutexLock lock(mutex_);
    entries_.erase(parameter.unsafeGetTensorImpl());
    if (!average) return;
    entries_.emplace(parameter.unsafeGetTensorImpl(),
                     Entry{WeakTensor(parameter.getIntrusivePtr()), std::move(average)});
  }

  std::shared_ptr<const WeightAverage::Average> Find(const at::Tensor& parameter) {
    const MutexLock lock(mutex_);
    const auto found = entries_.find(parameter.unsafeGetTensorImpl());
    return found == entries_.end() ? nullptr : found->second.average;
  }

  void ForgetDeadParameters() {
    const MutexLock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.parameter.expired(); });
  }

 private:
  using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  struct Entry {
    WeakTensor parameter;  // Keeps the address, which is the map's key, from being reused.
    std::shared_ptr<const WeightAverage::Average> average;
  };

  Mutex mutex_;
  std::unordered_map<const void*, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

// lerp_ may round the last few elements of a tensor in another way than the rest. Where those are
// depends on the slices, which must not matter in a run with parts.
void MoveToward(const at::Tensor& average, const at::Tensor& now, double weight, bool has_parts) {
  has_parts ? average.add_(now.sub(average).mul_(weight)) : average.lerp_(now, weight);
}

}  // namespace

WeightAverage::WeightAverage(const NamedTensors& parameters, double decay, bool has_parts)
    : decay_(decay), has_parts_(has_parts) {
  std::unordered_map<const void*, at::Tensor> known;
  for (const auto& [name, own] : parameters) {
    const auto [parameter, shard] = HeldTensor::Of(own);
    if (!parameter.is_floating_point()) continue;
    // Tied weights have one average. It is saved under each name, so that an export is complete.
    at::Tensor& values = known[parameter.unsafeGetTensorImpl()];
    if (!values.defined()) {
      // A 16-bit average would lose small updates to rounding.
      const auto dtype = parameter.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
      values = parameter.detach().to(dtype, false, /*copy=*/true);
      parameters_.emplace_back(name, parameter);
      programs_parameters_.push_back(own);
      averages_.push_back(std::make_shared<Average>(Average{.values = values}));
    }
    saved_.emplace_back(name, HeldTensor{values, shard});
  }
}

void WeightAverage::AddTo(Scaffold& scaffold, const std::string& model,
                          const std::shared_ptr<WeightAverage>& average) {
  AverageRegistry::Get().ForgetDeadParameters();
  const std::string name = model + "_average";
  const std::string count_name = model + "_average_updates";
  if (!average) {
    scaffold.contents().saved.dropped.push_back(name);
    scaffold.contents().saved.dropped.push_back(count_name);
    return;
  }
  scaffold.AddState(name, average);
  const SavedNumbers::Fields count = {{"", average->updates_}};
  scaffold.AddState(count_name, std::make_shared<SavedNumbers>(average, count));
  scaffold.AddStepListener(average);
  for (size_t i = 0; i < average->averages_.size(); ++i) {
    AverageRegistry::Get().Set(average->parameters_[i].second, average->averages_[i]);
  }
}

void WeightAverage::Update() {
  // This is bias correction: the weights of the updates so far add up to 1, so the initial
  // parameters have no influence.
  const double weight = (1 - decay_) / (1 - std::pow(decay_, static_cast<double>(++updates_)));
  for (size_t i = 0; i < averages_.size(); ++i) {
    const at::Tensor& average = averages_[i]->values;
    const at::Tensor& parameter = parameters_[i].second;
    const at::Tensor now = parameter.detach().to(average.scalar_type());
    if (updates_ == 1) {
      average.copy_(now);
    } else if (programs_parameters_[i].requires_grad()) {
      MoveToward(average, now, weight, has_parts_);
    } else {
      // A frozen parameter may hold an infinity, which would turn into a NaN.
      MoveToward(average, now, weight, has_parts_);
      average.copy_(now.where(now.isinf(), average));
    }
  }
  Claim();
}

void WeightAverage::Claim() noexcept {
  for (size_t i = 0; i < averages_.size(); ++i) {
    averages_[i]->version.reset();
    if (updates_ > 0) averages_[i]->version = parameters_[i].second._version();
  }
}

void WeightAverage::EvaluationBegins() {
  if (updates_ == 0) return;
  trained_.Take(parameters_);
  for (size_t i = 0; i < averages_.size(); ++i) {
    // Write through an alias, so that neither autograd nor the master weights see a change.
    const at::Tensor parameter = parameters_[i].second.variable_data();
    if (parameter.is_non_overlapping_and_dense()) parameter.copy_(averages_[i]->values);
  }
}

void WeightAverage::EvaluationEnds() { std::exchange(trained_, {}).PutBack(); }

absl::Status WeightAverage::Save(StateWriter& writer) const {
  for (const auto& [name, average] : saved_) average.Write(writer, name, {.lend = true});
  return absl::OkStatus();
}

absl::Status WeightAverage::Restore(StateReader& reader) {
  // The average may be turned on in the middle of a run. It then starts with no updates.
  if (saved_.empty() || !reader.Find(saved_.front().first)) return absl::OkStatus();
  ReadHeldTensors(reader, saved_);
  return absl::OkStatus();
}

at::Tensor AverageOrSelf(const at::Tensor& tensor) {
  const auto average = AverageRegistry::Get().Find(tensor);
  if (!average || average->version != tensor._version()) return tensor;
  return average->values.to(tensor.scalar_type());
}

void ForgetAverageOf(const at::Tensor& parameter) {
  AverageRegistry::Get().Set(parameter, nullptr);
}

}  // namespace convoy

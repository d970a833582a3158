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
  // The version of the parameter that they stand for; nothing before the first update.
  std::optional<int64_t> version;
};

namespace {

// Finds an average from its parameter. Ranks that are threads of one process have no parameter in
// common, so they do not meet here.
class AverageRegistry {
 public:
  static AverageRegistry& Get() {
    static auto* const kRegistry = new AverageRegistry;  // Its tensors must not outlast libtorch.
    return *kRegistry;
  }

  // A null `average` removes the parameter's.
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
    WeakTensor parameter;  // It keeps the address from being used again.
    std::shared_ptr<const WeightAverage::Average> average;
  };

  Mutex mutex_;
  std::unordered_map<const void*, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

WeightAverage::WeightAverage(const NamedTensors& parameters, double decay) : decay_(decay) {
  std::unordered_map<const void*, at::Tensor> known;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.is_floating_point()) continue;
    // Tied weights have one average, saved under each name, so that an export is whole.
    at::Tensor& values = known[parameter.unsafeGetTensorImpl()];
    if (!values.defined()) {
      // A 16-bit average would round small steps away.
      const auto dtype = parameter.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
      values = parameter.detach().to(dtype, false, /*copy=*/true);
      parameters_.emplace_back(name, parameter);
      averages_.push_back(std::make_shared<Average>(Average{.values = values}));
    }
    saved_.emplace_back(name, values);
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
  // The weights of the updates so far add up to 1, so the initial parameters leave no trace.
  const double weight = (1 - decay_) / (1 - std::pow(decay_, static_cast<double>(++updates_)));
  for (size_t i = 0; i < averages_.size(); ++i) {
    const at::Tensor& average = averages_[i]->values;
    const at::Tensor& parameter = parameters_[i].second;
    const at::Tensor now = parameter.detach().to(average.scalar_type());
    if (updates_ == 1) {
      average.copy_(now);
    } else if (parameter.requires_grad()) {
      average.lerp_(now, weight);
    } else {
      // A frozen parameter may hold an infinity, of which lerp would make a NaN.
      average.copy_(now.where(now.isinf(), average.lerp(now, weight)));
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
    // Through an alias, so that neither autograd nor the masters take it for a change.
    const at::Tensor parameter = parameters_[i].second.variable_data();
    if (parameter.is_non_overlapping_and_dense()) parameter.copy_(averages_[i]->values);
  }
}

void WeightAverage::EvaluationEnds() { std::exchange(trained_, {}).PutBack(); }

absl::Status WeightAverage::Save(StateWriter& writer) const {
  for (const auto& [name, average] : saved_) WriteTensor(writer, name, average);
  return absl::OkStatus();
}

absl::Status WeightAverage::Restore(StateReader& reader) {
  // It may join a run that is under way, and then starts with no updates.
  if (saved_.empty() || !reader.Find(saved_.front().first)) return absl::OkStatus();
  ReadTensorsInto(reader, saved_);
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

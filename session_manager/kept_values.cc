#include "session_manager/internal/kept_values.h"

#include "absl/strings/str_cat.h"
#include "collectives/internal/readback.h"
#include "convoy/core/status.h"
#include "convoy/session_manager/gpu_scalar.h"
#include "core/internal/finite.h"

namespace convoy {

detail::Value KeepValue(const Step& step, const detail::Value& value) {
  if (detail::Value late = AsGpuScalarIfPossible(step, value); late.Holds<GpuScalar>()) return late;
  const std::optional<double> number = value.Scalar();
  return number ? detail::Value::Of(*number) : detail::Value();
}

GpuScalar::GpuScalar(Job& job, const ConstTensorView& value) {
  const DType dtype = value.spec().dtype;
  if (value.spec().elements() != 1 || !IsFloat(dtype)) {
    ThrowIfFailed(
        absl::InvalidArgumentError(absl::StrCat("A GpuScalar cannot hold ", value.spec().ToString(),
                                                ". Give it one floating-point number.")));
  }
  const Memory memory{
      dtype, {const_cast<std::byte*>(value.data()), value.bytes().size()}, value.gpu()};
  read_ = [readback = Readback::Start(job.communicator(), memory).value(), dtype] {
    double number = 0;
    VisitFloat(FloatTypeOf(dtype),
               [&]<typename T>(T) { number = Load(readback.Await<T>().value()); });
    return number;
  };
}

detail::Value AsGpuScalarIfPossible(const Step& step, const detail::Value& value) {
  const auto view_of = step.record().view_on_gpu;
  const std::optional<ConstTensorView> view = view_of != nullptr ? view_of(value) : std::nullopt;
  return view ? detail::Value::Of(GpuScalar(step.job(), *view)) : value;
}

Step KeepLoss(const Step& step) {
  Step kept = step;
  kept.record().loss = KeepValue(step, step.record().loss);
  kept.logged().entries.clear();
  return kept;
}

Step KeepLossAndMetrics(const Step& step) {
  Step kept = KeepLoss(step);
  kept.logged() = step.logged();
  for (auto& entry : kept.logged().entries) entry.value = KeepValue(step, entry.value);
  return kept;
}

}  // namespace convoy

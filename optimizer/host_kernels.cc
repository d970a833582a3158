#include "optimizer/host_kernels.h"

#include <array>
#include <numeric>

#include "core/internal/vector_code.h"

namespace convoy {
namespace {

CONVOY_VECTOR_CODE void StepAll(const UpdateStep& step) { RunUpdateStep(step, 0, 1); }

// Sums in double precision, since the squares overflow a float long before the gradient does.
CONVOY_VECTOR_CODE double AddSquares(UpdateStep::Element element, const void* data, size_t count) {
  constexpr size_t kLanes = 32;
  std::array<double, kLanes> sums{};
  VisitElement(element, [&]<typename T>(T) {
    const auto square = [values = static_cast<const T*>(data)](size_t i) {
      const double value = Load(values[i]);
      return value * value;
    };
    size_t done = 0;
    for (; done + kLanes <= count; done += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += square(done + lane);
    }
    for (size_t lane = 0; done + lane < count; ++lane) sums[lane] += square(done + lane);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

UpdateStep::Element ElementOf(DType dtype) {
  using Element = UpdateStep::Element;
  if (dtype == DType::kF16) return Element::kF16;
  if (dtype == DType::kBF16) return Element::kBF16;
  return dtype == DType::kF64 ? Element::kF64 : Element::kF32;
}

void RunOnHost(const UpdateStep& step) { StepAll(step); }

double SumOfSquares(const Memory& floats) {
  return AddSquares(ElementOf(floats.dtype), floats.bytes.data(), floats.elements());
}

}  // namespace convoy

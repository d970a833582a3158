#include "hooks/performance_meter.h"

#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

// One rank's row of the tensor that the ranks gather. NaN stands for an empty field of GpuReading.
struct MeterRow {
  static MeterRow Of(const Effort& effort, const GpuReading& gpu) {
    return {.effort = effort,
            .use = gpu.use.value_or(NAN),
            .used_bytes = gpu.used_bytes.value_or(NAN),
            .total_bytes = gpu.total_bytes.value_or(NAN),
            .celsius = gpu.celsius.value_or(NAN),
            .throttle = gpu.throttle ? static_cast<double>(*gpu.throttle) : std::nan("")};
  }

  GpuReading gpu() const {
    const auto known = [](double value) {
      return std::isnan(value) ? std::nullopt : std::optional(value);
    };
    GpuReading reading{.use = known(use),
                       .used_bytes = known(used_bytes),
                       .total_bytes = known(total_bytes),
                       .celsius = known(celsius)};
    if (known(throttle)) reading.throttle = static_cast<Throttle>(std::lround(throttle));
    return reading;
  }

  Effort effort;
  double use = 0;
  double used_bytes = 0;
  double total_bytes = 0;
  double celsius = 0;
  double throttle = 0;
};

}  // namespace

double Effort::elapsed() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

void Effort::Add(const Effort& other, double factor) {
  samples += factor * other.samples;
  for (size_t i = 0; i < kPhases; ++i) seconds.at(i) += factor * other.seconds.at(i);
}

std::array<Effort::Part, 4> Effort::Parts() const {
  return {{{"input", in(Phase::kInput)},
           {"compute", in(Phase::kHostCompute) + in(Phase::kGpuCompute)},
           {"communication", in(Phase::kCommunication)},
           {"saving", in(Phase::kSaving)}}};
}

Effort PerformanceReport::Mean() const {
  Effort mean;
  for (const Effort& effort : efforts) mean.Add(effort, 1 / static_cast<double>(efforts.size()));
  return mean;
}

bool PerformanceMeter::CanReport(const HookContext& context) {
  return !context.job().communicator().services().refuses();
}

void PerformanceMeter::Restart(const HookContext& context) {
  JobServices& services = context.job().services();
  services.ReadGpuSensors();  // The first call is slow, and should be part of no period.
  start_step_ = context.global_step();
  start_times_ = services.activity().TimeInPhases();
  samples_ = 0;
}

void PerformanceMeter::CountStep(const HookContext& context) {
  samples_ += context.session().last_step()->samples();
}

absl::StatusOr<PerformanceReport> PerformanceMeter::EndPeriod(const HookContext& context) {
  Job& job = context.job();
  const PerformanceMeter ended = *this;
  Restart(context);
  Effort effort{.samples = ended.samples_};
  for (size_t i = 0; i < kPhases; ++i) {
    effort.seconds.at(i) = absl::ToDoubleSeconds(start_times_.at(i) - ended.start_times_.at(i));
  }

  constexpr int64_t kColumns = sizeof(MeterRow) / sizeof(double);
  MeterRow own = MeterRow::Of(effort, job.services().ReadGpuSensors());
  std::vector<MeterRow> rows(job.size());
  const TensorView part(&own, {DType::kF64, {kColumns}});
  const TensorView whole(rows.data(), {DType::kF64, {job.size(), kColumns}});
  CONVOY_RETURN_IF_ERROR(job.communicator().AllGather(part, whole).Wait());

  PerformanceReport report{.steps = start_step_ - ended.start_step_};
  for (const MeterRow& row : rows) {
    report.efforts.push_back(row.effort);
    report.gpus.push_back(row.gpu());
  }
  return report;
}

const char* CauseOf(Throttle throttle) {
  switch (throttle) {
    case Throttle::kPowerCap:
      return "its power limit";
    case Throttle::kHardware:
      return "its hardware";
    case Throttle::kPowerBrake:
      return "the power supply";
    case Throttle::kHeat:
      return "heat";
    case Throttle::kNone:
      break;
  }
  return "nothing";
}

}  // namespace convoy

#include "optimizer/internal/gradient_check.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_copies.h"
#include "convoy/session_manager/gpu_scalar.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"
#include "session_manager/internal/metric_source.h"

namespace convoy {
namespace {

absl::Status CheckLossScale(const LossScaleOptions& options) {
  int exponent = 0;
  if (std::frexp(options.initial, &exponent) != 0.5 || options.initial < kSmallestLossScale ||
      options.initial > kLargestLossScale) {
    return absl::InvalidArgumentError(absl::StrCat("The initial loss scale is ", options.initial,
                                                   ". Give a power of two, from 1 to 2^32."));
  }
  if (options.growth_interval > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("The loss scale's growth_interval is ",
                                                 options.growth_interval, ". Give 1 or more."));
}

detail::GradientFinding FindingOf(const GradientVerdict& verdict,
                                  const std::vector<std::string>& names,
                                  const std::string& own_bad) {
  if (!verdict.skips || verdict.overflowed) return {.overflowed = verdict.overflowed};
  if (!own_bad.empty()) return {.is_bad = true, .name = own_bad, .is_own = true};
  return {.is_bad = true, .name = verdict.first_bad < 0 ? "" : names.at(verdict.first_bad)};
}

// Logs one field of the verdict, without waiting for it.
void LogOfVerdict(Step& step, std::string name, const Readback& copy,
                  double (*field)(const GradientVerdict&)) {
  const auto read = [copy, field] { return field(copy.Await<GradientVerdict>().value()); };
  if (copy.is_late()) {
    step.Log(std::move(name), GpuScalar(read));
  } else {
    step.Log(std::move(name), read());
  }
  step.logged().entries.back().needs_finite_value = true;
}

}  // namespace

absl::Status CheckMaxNorm(double max_norm) {
  if (max_norm > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot clip gradients to the norm ", max_norm, ". Give one above 0."));
}

GradientCheck::GradientCheck(std::shared_ptr<Kernels> kernels, Options options)
    : kernels_(std::move(kernels)),
      options_(std::move(options)),
      names_(std::make_shared<std::vector<std::string>>(options_.names)) {}

absl::StatusOr<std::shared_ptr<GradientCheck>> GradientCheck::Create(
    std::shared_ptr<Kernels> kernels, Job& job, Options options) {
  if (options.max_norm) CONVOY_RETURN_IF_ERROR(CheckMaxNorm(*options.max_norm));
  GradientVerdict initial;
  if (options.loss_scale) {
    CONVOY_RETURN_IF_ERROR(CheckLossScale(*options.loss_scale));
    initial.loss_scale = static_cast<float>(options.loss_scale->initial);
  }
  const size_t digits = options.is_exact ? ExactSum::kDigits : 0;
  const size_t doubles =
      digits + 1 + options.names.size() + (options.is_exact ? 0 : kernels->scratch_size());
  std::shared_ptr<GradientCheck> check(new GradientCheck(kernels, std::move(options)));
  CONVOY_ASSIGN_OR_RETURN(check->memory_,
                          kernels->Allocate(sizeof(initial) + (doubles * sizeof(double))));
  check->verdict_ = reinterpret_cast<GradientVerdict*>(check->memory_.get());
  if (digits > 0) check->exact_ = reinterpret_cast<ExactSum*>(check->verdict_ + 1);
  check->measured_ =
      std::span(reinterpret_cast<double*>(check->verdict_ + 1), doubles).subspan(digits);
  CONVOY_RETURN_IF_ERROR(
      CopyFromHost(job.communicator(), reinterpret_cast<const std::byte*>(&initial),
                   {check->verdict_, {DType::kU8, {sizeof(initial)}}, kernels->place()}));
  return check;
}

void GradientCheck::AddTo(Scaffold& scaffold, const std::string& model,
                          const std::shared_ptr<GradientCheck>& check) {
  if (check->scales_loss()) scaffold.AddState("optional/" + model + "_loss_scale", check);
}

absl::Status GradientCheck::Run(Step& step, std::span<const Gradient> gradients, Known known,
                                const std::string& own_bad) {
  const bool measures = known != Known::kFinite || options_.max_norm;
  if (measures) CONVOY_RETURN_IF_ERROR(Measure(step, gradients));
  CONVOY_RETURN_IF_ERROR(kernels_->Conclude(
      {.verdict = verdict_,
       .measured = measures ? measured_.data() : nullptr,
       .exact = exact_,
       .gradients = static_cast<uint32_t>(names_->size()),
       .is_known_bad = known == Known::kNotFinite,
       .max_norm = options_.max_norm.value_or(0),
       .growth_interval = scales_loss() ? options_.loss_scale->growth_interval : 0}));
  ++runs_;

  const Memory verdict{DType::kU8, {memory_.get(), sizeof(GradientVerdict)}, kernels_->place()};
  CONVOY_ASSIGN_OR_RETURN(copy_, Readback::Start(step.communicator(), verdict));
  if (!gradients.empty()) Log(step);
  if (copy_.is_late()) {
    step.record().late_findings.emplace_back([copy = copy_, names = names_, own_bad] {
      return FindingOf(copy.Await<GradientVerdict>().value(), *names, own_bad);
    });
  } else {
    step.Note(FindingOf(*verdict_, *names_, own_bad));
  }
  return absl::OkStatus();
}

absl::Status GradientCheck::Measure(Step& step, std::span<const Gradient> gradients) {
  pieces_.clear();
  for (const auto& [index, memory] : gradients) {
    if (memory.bytes.empty()) continue;
    pieces_.push_back({memory.bytes.data(), memory.elements(), static_cast<uint32_t>(index),
                       FloatTypeOf(memory.dtype)});
  }
  CONVOY_RETURN_IF_ERROR(exact_ != nullptr ? kernels_->MeasureExactly(pieces_, measured_, exact_)
                                           : kernels_->Measure(pieces_, measured_));
  // Whole gradients are the same on all ranks, and so is what the kernels make of them.
  if (!options_.is_sharded || step.job().size() == 1) return absl::OkStatus();
  const std::span all(reinterpret_cast<double*>(verdict_ + 1),
                      measured_.data() + 1 + names_->size());
  const Memory sums{DType::kF64, std::as_writable_bytes(all), kernels_->place()};
  return step.communicator()
      .services()
      .SumForUpdate(sums, "the gradient norm", options_.follows_sync)
      .Wait();
}

void GradientCheck::Log(Step& step) const {
  if (options_.max_norm) {
    const MetricSource source(step, "gradient clipping", this);
    LogOfVerdict(step, "gradient_norm", copy_, [](const GradientVerdict& v) { return v.norm; });
  }
  if (scales_loss()) {
    const MetricSource source(step, "loss scaling", this);
    LogOfVerdict(step, "loss_scale", copy_, [](const GradientVerdict& v) { return 1 / v.unscale; });
  }
}

TensorView GradientCheck::loss_scale() const {
  return {&verdict_->loss_scale, {DType::kF32, {}}, kernels_->place()};
}

TensorView GradientCheck::good_steps() const {
  return {&verdict_->good_steps, {DType::kI64, {}}, kernels_->place()};
}

absl::Status GradientCheck::Save(StateWriter& writer) const {
  writer.Write("scale", loss_scale());
  writer.Write("good_steps", good_steps());
  return absl::OkStatus();
}

absl::Status GradientCheck::Restore(StateReader& reader) {
  reader.Read("scale", loss_scale());
  reader.Read("good_steps", good_steps());
  return absl::OkStatus();
}

}  // namespace convoy

#include "convoy/optimizer/sharded_optimizer.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/bucket_sync.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"
#include "optimizer/internal/gradient_clip.h"
#include "optimizer/internal/overlap.h"
#include "optimizer/internal/slice_optimizer.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

using Parameter = ShardedOptimizer::Parameter;

absl::Status CheckParameters(const std::vector<Parameter>& parameters) {
  if (parameters.empty()) return absl::InvalidArgumentError("The optimizer has no parameters.");
  for (const auto& [name, weights, gradient, decays] : parameters) {
    std::string problem;
    if (!IsFloat(weights.spec().dtype)) {
      problem = absl::StrCat("is ", weights.spec().ToString(), ". Give F16, BF16, F32 or F64.");
    } else if (gradient.spec() != weights.spec()) {
      problem = absl::StrCat("is ", weights.spec().ToString(), ", but its gradient is ",
                             gradient.spec().ToString(), ". Make them alike.");
    } else if (weights.gpu() != parameters.front().weights.gpu() ||
               gradient.gpu() != weights.gpu()) {
      problem = "or its gradient is not on the device and stream of the first. Put all on one.";
    }
    if (problem.empty()) continue;
    return absl::InvalidArgumentError(absl::StrCat("Parameter '", name, "' ", problem));
  }
  return absl::OkStatus();
}

absl::Status CheckApart(const std::vector<Parameter>& parameters) {
  std::vector<NamedBytes> all;
  for (const Parameter& p : parameters) {
    all.push_back({absl::StrCat("the weights of '", p.name, "'"), p.weights.bytes()});
    all.push_back({absl::StrCat("the gradient of '", p.name, "'"), p.gradient.bytes()});
  }
  const auto overlap = FindOverlap(std::move(all));
  if (!overlap) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "Memory is shared by ", overlap->first, " and ", overlap->second,
      ". Give each its own, and list tied weights once, with the sum of their gradients."));
}

absl::Status CheckRule(const UpdateRule& rule) {
  absl::Status status;
  const auto check = [&](const char* name, double value, double limit = INFINITY) {
    if (value >= 0 && value < limit) return;
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("The optimizer's ", name, " is ", value, ". Give one of 0 or more",
                     std::isinf(limit) ? "." : absl::StrCat(", and below ", limit, "."))));
  };
  std::visit([&](const auto& any) { check("learning_rate", any.learning_rate); }, rule);
  std::visit([&](const auto& any) { check("weight_decay", any.weight_decay); }, rule);
  if (const auto* adam = std::get_if<AdamRule>(&rule)) {
    check("beta1", adam->beta1, 1);
    check("beta2", adam->beta2, 1);
    check("epsilon", adam->epsilon);
  } else {
    check("momentum", std::get<SgdRule>(rule).momentum);
    check("dampening", std::get<SgdRule>(rule).dampening);
  }
  return status;
}

template <typename Result>
std::vector<Result> Collect(const std::vector<Parameter>& parameters, const auto& of) {
  std::vector<Result> results;
  results.reserve(parameters.size());
  for (const Parameter& parameter : parameters) results.push_back(of(parameter));
  return results;
}

}  // namespace

class ShardedOptimizer::Impl final : public StepListener {
 public:
  Impl(std::vector<Parameter> parameters, const ShardedOptimizerOptions& options,
       std::shared_ptr<SliceOptimizer> slices, std::optional<GradientClip> clip)
      : parameters_(std::move(parameters)),
        weights_(Collect<Memory>(parameters_, [](auto& p) { return Memory::Of(p.weights); })),
        rule_(options.rule),
        slices_(std::move(slices)),
        clip_(std::move(clip)),
        sync_(Collect<TensorSpec>(parameters_, [](auto& p) { return p.weights.spec(); }),
              options.sync, BucketSync::Extent::kOwnSlice) {}

  UpdateRule& rule() { return rule_; }

  void SetReady(Step& step, size_t index) {
    if (index >= parameters_.size()) {
      ThrowIfFailed(absl::InvalidArgumentError(absl::StrCat(
          "Gradient ", index, " is past the optimizer's ", parameters_.size(), " parameters.")));
    }
    if (!std::exchange(in_pass_, true)) {
      sync_.Begin(step.communicator(), step.samples(), step.checks_gradients());
    }
    sync_.SetReady(index, Memory::Of(parameters_[index].gradient), /*used=*/true);
  }

  absl::Status Update(Step& step) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!sync_.is_ready(i)) SetReady(step, i);
    }
    in_pass_ = false;
    CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Finish());
    if (!finite) step.MarkGradientsNotFinite();
    // Skip the update if a gradient is not finite, or if no rank had any samples.
    if (!finite || !sync_.was_used(0)) return absl::OkStatus();

    const auto own = [&job = step.job()](const TensorView& whole) {
      return Memory::Of(whole).SliceOf(job.rank(), job.size());
    };
    if (clip_) {
      CONVOY_RETURN_IF_ERROR(clip_->Begin(weights_.front().gpu));
      for (const Parameter& p : parameters_) CONVOY_RETURN_IF_ERROR(clip_->Add(own(p.gradient)));
      CONVOY_RETURN_IF_ERROR(clip_->Finish(step));
    }
    UpdateRule without_decay = rule_;
    std::visit([](auto& any) { any.weight_decay = 0; }, without_decay);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Parameter& p = parameters_[i];
      CONVOY_RETURN_IF_ERROR(slices_->Update(i, p.decays ? rule_ : without_decay, own(p.weights),
                                             own(p.gradient), clip_ ? &*clip_ : nullptr));
    }
    return step.communicator().services().GatherSlices(weights_, "weights");
  }

  void StepEnds(bool /*completed*/) noexcept override {
    if (std::exchange(in_pass_, false)) sync_.Abandon();
  }

 private:
  const std::vector<Parameter> parameters_;
  const std::vector<Memory> weights_;
  UpdateRule rule_;
  const std::shared_ptr<SliceOptimizer> slices_;
  std::optional<GradientClip> clip_;
  BucketSync sync_;
  bool in_pass_ = false;
};

absl::StatusOr<ShardedOptimizer> ShardedOptimizer::Create(Scaffold& scaffold,
                                                          std::vector<Parameter> parameters,
                                                          const ShardedOptimizerOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckParameters(parameters));
  CONVOY_RETURN_IF_ERROR(CheckApart(parameters));
  CONVOY_RETURN_IF_ERROR(CheckRule(options.rule));
  const std::optional<OnGpu> place = parameters.front().weights.gpu();
  auto slices = std::make_shared<SliceOptimizer>(
      scaffold.job(),
      Collect<SliceOptimizer::Parameter>(
          parameters,
          [](auto& p) {
            return SliceOptimizer::Parameter{p.name, p.weights.spec()};
          }),
      options.rule, place);
  for (size_t i = 0; i < parameters.size(); ++i) {
    CONVOY_RETURN_IF_ERROR(slices->Reserve(i, options.rule));
  }
  std::optional<GradientClip> clip;
  if (options.max_gradient_norm) {
    CONVOY_ASSIGN_OR_RETURN(
        clip, GradientClip::Create(scaffold.job(), *options.max_gradient_norm, place));
  }

  for (const Parameter& parameter : parameters) {
    if (parameter.weights.bytes().empty()) continue;
    scaffold.AddVariable(absl::StrCat(options.model_name, "/", parameter.name), parameter.weights,
                         {.must_be_finite = true, .lend = options.lend_weights});
  }
  scaffold.AddState(options.optimizer_name, slices);
  scaffold.contents().AddSyncSettings(options.model_name, options.sync, /*sharded=*/true);
  auto impl =
      std::make_shared<Impl>(std::move(parameters), options, std::move(slices), std::move(clip));
  scaffold.AddStepListener(impl);
  return ShardedOptimizer(std::move(impl));
}

ShardedOptimizer::ShardedOptimizer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

void ShardedOptimizer::SetReady(Step& step, size_t index) { impl_->SetReady(step, index); }

void ShardedOptimizer::Update(Step& step) { ThrowIfFailed(impl_->Update(step)); }

void ShardedOptimizer::SetLearningRate(double rate) {
  ThrowIfFailed(CheckRule(SgdRule{.learning_rate = rate}));
  std::visit([rate](auto& any) { any.learning_rate = rate; }, impl_->rule());
}

}  // namespace convoy

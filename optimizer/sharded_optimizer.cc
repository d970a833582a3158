#include "convoy/optimizer/sharded_optimizer.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/bucket_sync.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"
#include "optimizer/internal/gradient_check.h"
#include "optimizer/internal/overlap.h"
#include "optimizer/internal/slice_optimizer.h"
#include "optimizer/internal/weight_gather.h"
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
       std::shared_ptr<GradientCheck> check, std::shared_ptr<SliceOptimizer> slices)
      : parameters_(std::move(parameters)),
        weights_(Collect<Memory>(parameters_, [](auto& p) { return Memory::Of(p.weights); })),
        rule_(options.rule),
        check_(std::move(check)),
        slices_(std::move(slices)),
        sync_(Collect<TensorSpec>(parameters_, [](auto& p) { return p.weights.spec(); }),
              options.sync, BucketSync::Extent::kOwnSlice),
        gather_(options.sync) {}

  UpdateRule& rule() { return rule_; }
  const GradientCheck& check() const { return *check_; }

  void SetReady(Step& step, size_t index) {
    if (index >= parameters_.size()) {
      ThrowIfFailed(absl::InvalidArgumentError(absl::StrCat(
          "Gradient ", index, " is past the optimizer's ", parameters_.size(), " parameters.")));
    }
    if (!std::exchange(in_pass_, true)) {
      sync_.Begin(step.communicator(), step.samples(), /*check=*/false);
    }
    sync_.SetReady(index, Memory::Of(parameters_[index].gradient), /*used=*/true);
  }

  absl::Status Update(Step& step) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!sync_.is_ready(i)) SetReady(step, i);
    }
    in_pass_ = false;
    CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Finish());
    if (!sync_.was_used(0)) return absl::OkStatus();  // No rank had any samples.

    const Job& job = step.job();
    gradients_.clear();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      gradients_.push_back(
          {i, Memory::Of(parameters_[i].gradient).SliceOf(job.rank(), job.size())});
    }
    CONVOY_RETURN_IF_ERROR(
        check_->Run(step, gradients_, GradientCheck::KnownOf(sync_.was_checked(), finite)));
    CONVOY_RETURN_IF_ERROR(UpdateSlices(job));
    gather_.Start(step.communicator(), weights_);
    return gather_.AwaitAll();
  }

  void StepEnds(bool /*completed*/) noexcept override {
    if (std::exchange(in_pass_, false)) sync_.Abandon();
  }

 private:
  // Parameters with one rule share their kernels, so those that decay all come first.
  absl::Status UpdateSlices(const Job& job) {
    CONVOY_RETURN_IF_ERROR(slices_->Begin());
    UpdateRule rule = rule_;
    for (const bool decays : {true, false}) {
      for (const auto& [index, gradient] : gradients_) {
        if (parameters_[index].decays != decays) continue;
        CONVOY_RETURN_IF_ERROR(
            slices_->Add(rule, {.index = index,
                                .weights = weights_[index].SliceOf(job.rank(), job.size()),
                                .gradient = gradient.bytes.data()}));
      }
      std::visit([](auto& any) { any.weight_decay = 0; }, rule);
    }
    return slices_->End();
  }

  const std::vector<Parameter> parameters_;
  const std::vector<Memory> weights_;
  UpdateRule rule_;
  const std::shared_ptr<GradientCheck> check_;
  const std::shared_ptr<SliceOptimizer> slices_;
  BucketSync sync_;
  WeightGather gather_;
  std::vector<GradientCheck::Gradient> gradients_;
  bool in_pass_ = false;
};

absl::StatusOr<ShardedOptimizer> ShardedOptimizer::Create(Scaffold& scaffold,
                                                          std::vector<Parameter> parameters,
                                                          const ShardedOptimizerOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckParameters(parameters));
  CONVOY_RETURN_IF_ERROR(CheckApart(parameters));
  CONVOY_RETURN_IF_ERROR(CheckRule(options.rule));
  Job& job = scaffold.job();
  CONVOY_ASSIGN_OR_RETURN(const auto kernels,
                          Kernels::Create(job, parameters.front().weights.gpu()));
  GradientCheck::Options checks{
      .names = Collect<std::string>(parameters, [](auto& p) { return p.name; }),
      .is_sharded = true,
      .follows_sync = true,
      .max_norm = options.max_gradient_norm,
      .loss_scale = options.loss_scale};
  CONVOY_ASSIGN_OR_RETURN(const auto check, GradientCheck::Create(kernels, job, std::move(checks)));
  const auto sliced = Collect<SliceOptimizer::Parameter>(parameters, [&](auto& p) {
    return SliceOptimizer::Parameter{p.name, p.weights.spec(), options.rule};
  });
  CONVOY_ASSIGN_OR_RETURN(const auto slices,
                          SliceOptimizer::Create(job, sliced, options.rule, kernels, check));

  for (const Parameter& parameter : parameters) {
    if (parameter.weights.bytes().empty()) continue;
    scaffold.AddVariable(absl::StrCat(options.model_name, "/", parameter.name), parameter.weights,
                         {.must_be_finite = true, .lend = options.lend_weights});
  }
  scaffold.AddState(options.optimizer_name, slices);
  GradientCheck::AddTo(scaffold, options.model_name, check);
  scaffold.contents().AddSyncSettings(options.model_name, options.sync, /*sharded=*/true);
  auto impl = std::make_shared<Impl>(std::move(parameters), options, check, slices);
  scaffold.AddStepListener(impl);
  return ShardedOptimizer(std::move(impl));
}

ShardedOptimizer::ShardedOptimizer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

void ShardedOptimizer::SetReady(Step& step, size_t index) { impl_->SetReady(step, index); }

void ShardedOptimizer::Update(Step& step) { ThrowIfFailed(impl_->Update(step)); }

TensorView ShardedOptimizer::loss_scale() const { return impl_->check().loss_scale(); }

void ShardedOptimizer::SetLearningRate(double rate) {
  ThrowIfFailed(CheckRule(SgdRule{.learning_rate = rate}));
  std::visit([rate](auto& any) { any.learning_rate = rate; }, impl_->rule());
}

}  // namespace convoy

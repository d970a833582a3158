#include "convoy/collectives/gradient_sync.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/collective.h"
#include "collectives/engine.h"
#include "core/macros.h"

namespace convoy {

GradientSync::GradientSync(std::vector<TensorSpec> gradients, GradientSyncOptions options)
    : specs_(std::move(gradients)), options_(options), views_(specs_.size()) {
  size_t bytes = 0;
  for (size_t i = 0; i < specs_.size(); ++i) {
    if (i == 0 || bytes >= options.bucket_bytes || specs_[i].dtype != specs_[i - 1].dtype) {
      buckets_.push_back({.begin = i});
      bytes = 0;
    }
    buckets_.back().end = i + 1;
    bytes += specs_[i].bytes();
  }
}

void GradientSync::Begin(Communicator& communicator, double weight, bool check) {
  Abandon();
  communicator_ = &communicator;
  turn_ = communicator.engine().TakeGradientTurn();
  if (!turn_) {
    misuse_ = absl::FailedPreconditionError(
        "Another GradientSync has begun and not finished, so their buckets could mix. Finish it "
        "first, or give all gradients to one.");
  }
  weight_ = weight;
  check_ = check;
  flags_.assign(specs_.size() + 1, 0);
  for (Bucket& bucket : buckets_) bucket.missing = bucket.end - bucket.begin;
}

void GradientSync::SetReady(size_t index, const TensorView& gradient, bool used) {
  std::string problem;
  if (communicator_ == nullptr) {
    problem = "came before Begin";
  } else if (index >= specs_.size()) {
    problem = absl::StrCat("is past the ", specs_.size(), " that were declared");
  } else if (is_ready(index)) {
    problem = "was set ready twice";
  } else if (gradient.spec() != specs_[index]) {
    problem = absl::StrCat("is ", gradient.spec().ToString(), ", but was declared as ",
                           specs_[index].ToString());
  }
  if (!problem.empty()) {
    misuse_.Update(absl::InvalidArgumentError(absl::StrCat("Gradient ", index, " ", problem, ".")));
    return;
  }
  views_[index] = gradient;
  flags_[index] = used && weight_ > 0 ? 1 : 0;
  --std::ranges::upper_bound(buckets_, index, {}, &Bucket::end)->missing;
  if (turn_) StartReadyBuckets();
}

void GradientSync::StartReadyBuckets() {
  CollectiveEngine& engine = communicator_->engine();
  engine.Advance();
  for (; started_ < buckets_.size() && buckets_[started_].missing == 0; ++started_) {
    Bucket& bucket = buckets_[started_];
    std::vector<TensorView> tensors;
    for (size_t i = bucket.begin; i < bucket.end; ++i) tensors.push_back(*views_[i]);
    bucket.collective =
        Collective::MakeReduction(Signature::Kind::kAllReduce, tensors,
                                  {.op = ReduceOp::kMean, .weight = weight_, .label = "gradients"});
    bucket.collective->check_finite = true;
    bucket.work = engine.Start(bucket.collective);
  }
}

absl::StatusOr<GradientSync::Outcome> GradientSync::Finish() {
  if (communicator_ == nullptr) return absl::FailedPreconditionError("Finish came before Begin.");
  absl::Status status = misuse_;
  if (const auto missing = std::ranges::find_if(views_, [](const auto& view) { return !view; });
      missing != views_.end()) {
    status.Update(absl::FailedPreconditionError(absl::StrCat(
        "Gradient ", missing - views_.begin(), " was never set ready. If unused, pass zeros.")));
  }
  for (size_t i = 0; i < started_; ++i) {
    status.Update(buckets_[i].work.Wait());
    if (!buckets_[i].collective->finite) flags_.back() = 1;
  }
  Communicator& communicator = *communicator_;
  Abandon();
  CONVOY_RETURN_IF_ERROR(status);
  CONVOY_RETURN_IF_ERROR(
      communicator.AllReduce(flags_, {.op = ReduceOp::kMax, .label = "gradient flags"}).Wait());
  return Outcome{.finite = flags_.back() == 0, .used = {flags_.begin(), flags_.end() - 1}};
}

void GradientSync::Abandon() {
  for (size_t i = 0; i < started_; ++i) buckets_[i].work = {};
  std::ranges::fill(views_, std::nullopt);
  started_ = 0;
  communicator_ = nullptr;
  turn_.reset();
  misuse_ = absl::OkStatus();
}

}  // namespace convoy

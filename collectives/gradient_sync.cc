#include "convoy/collectives/gradient_sync.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/collective.h"
#include "collectives/engine.h"
#include "collectives/gpu_transport.h"
#include "core/float16.h"
#include "core/macros.h"
#include "core/vector_code.h"

namespace convoy {
namespace {

std::span<float> FloatsOf(const TensorView& tensor) {
  return {reinterpret_cast<float*>(tensor.data()), tensor.spec().elements()};
}

CONVOY_VECTOR_CODE void NarrowTo(uint16_t* out, bool is_bfloat, std::span<const float> floats) {
  for (const float value : floats) {
    *out++ = is_bfloat ? ToBFloat16(value).bits : ToFloat16(value).bits;
  }
}

CONVOY_VECTOR_CODE void WidenFrom(const uint16_t* in, bool is_bfloat, std::span<float> floats) {
  for (float& value : floats) {
    value = is_bfloat ? ToFloat(BFloat16{*in}) : ToFloat(Float16{*in});
    ++in;
  }
}

TensorView Narrow(std::span<const TensorView> tensors, DType dtype, std::vector<uint16_t>& out) {
  size_t elements = 0;
  for (const TensorView& tensor : tensors) elements += tensor.spec().elements();
  out.resize(elements);
  uint16_t* next = out.data();
  for (const TensorView& tensor : tensors) {
    NarrowTo(next, dtype == DType::kBF16, FloatsOf(tensor));
    next += tensor.spec().elements();
  }
  return {out.data(), {dtype, {std::ssize(out)}}};
}

}  // namespace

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
  turn_ = EngineOf(communicator).TakeGradientTurn();
  if (!turn_) {
    misuse_ = absl::FailedPreconditionError(
        "Another GradientSync has begun and not finished, so their buckets could mix. Finish it "
        "first, or give all gradients to one.");
  }
  if (const DType wire = options_.wire_dtype.value_or(DType::kF16);
      wire != DType::kF16 && wire != DType::kBF16) {
    misuse_ = absl::InvalidArgumentError(
        absl::StrCat("Gradients cannot travel as ", DTypeName(wire), ". Choose BF16 or F16."));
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
  if (misuse_.ok()) StartReadyBuckets();
}

void GradientSync::StartReadyBuckets() {
  EngineOf(*communicator_).Advance();
  for (; started_ < buckets_.size() && buckets_[started_].missing == 0; ++started_) {
    Start(buckets_[started_]);
  }
}

void GradientSync::Start(Bucket& bucket) {
  const auto mean_of = [this](std::span<const TensorView> tensors) {
    return Collective::MakeReduction(
        Signature::Kind::kAllReduce, tensors,
        {.op = ReduceOp::kMean, .weight = weight_, .label = "gradients"});
  };
  std::vector<TensorView> tensors;
  for (size_t i = bucket.begin; i < bucket.end; ++i) tensors.push_back(*views_[i]);
  bucket.collective = mean_of(tensors);
  Signature& signature = bucket.collective->header.signature;
  const bool on_gpu = signature.on_gpu;
  if (options_.wire_dtype && signature.dtype == DType::kF32) {
    if (on_gpu) {
      signature.wire_dtype = options_.wire_dtype;
    } else {
      const TensorView narrowed = Narrow(tensors, *options_.wire_dtype, bucket.narrowed);
      bucket.collective = mean_of({&narrowed, 1});
    }
  }
  bucket.collective->check_finite = check_ || !on_gpu;
  bucket.work = EngineOf(*communicator_).Start(bucket.collective);
}

// Returns whether this rank has found them finite.
absl::StatusOr<bool> GradientSync::AwaitBuckets() {
  bool finite = true;
  bool on_gpu = false;
  for (Bucket& bucket : buckets_) {
    CONVOY_RETURN_IF_ERROR(bucket.work.Wait());
    finite &= bucket.collective->finite;
    on_gpu |= bucket.collective->header.signature.on_gpu;
    if (bucket.collective->header.signature.dtype == specs_[bucket.begin].dtype) continue;
    const uint16_t* next = bucket.narrowed.data();
    for (size_t i = bucket.begin; i < bucket.end; next += specs_[i++].elements()) {
      WidenFrom(next, options_.wire_dtype == DType::kBF16, FloatsOf(*views_[i]));
    }
  }
  // Cleared, so that Abandon does not ask the GPU again.
  if (!std::exchange(check_, false) || !on_gpu) return finite;
  CONVOY_ASSIGN_OR_RETURN(const bool finite_on_gpu, EngineOf(*communicator_).gpu()->AwaitFinite());
  return finite && finite_on_gpu;
}

absl::StatusOr<GradientSync::Outcome> GradientSync::Finish() {
  if (communicator_ == nullptr) return absl::FailedPreconditionError("Finish came before Begin.");
  if (const auto missing = std::ranges::find_if(views_, [](const auto& view) { return !view; });
      missing != views_.end()) {
    misuse_.Update(absl::FailedPreconditionError(absl::StrCat(
        "Gradient ", missing - views_.begin(), " was never set ready. If unused, pass zeros.")));
  }
  const absl::StatusOr<bool> finite = misuse_.ok() ? AwaitBuckets() : misuse_;
  Communicator& communicator = *communicator_;
  Abandon();
  CONVOY_RETURN_IF_ERROR(finite.status());
  flags_.back() = *finite ? 0 : 1;
  CONVOY_RETURN_IF_ERROR(
      communicator.AllReduce(flags_, {.op = ReduceOp::kMax, .label = "gradient flags"}).Wait());
  return Outcome{.finite = flags_.back() == 0, .used = {flags_.begin(), flags_.end() - 1}};
}

void GradientSync::Abandon() {
  for (size_t i = 0; i < started_; ++i) buckets_[i].work = {};
  if (started_ > 0 && check_ && EngineOf(*communicator_).gpu()) {
    EngineOf(*communicator_).gpu()->AwaitFinite().IgnoreError();  // Or the next pass would hear.
  }
  std::ranges::fill(views_, std::nullopt);
  started_ = 0;
  communicator_ = nullptr;
  turn_.reset();
  misuse_ = absl::OkStatus();
}

}  // namespace convoy

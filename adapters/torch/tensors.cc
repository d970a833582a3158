#include "convoy/torch/tensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/absent_parameters.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/gate/tensor_gate.h"
#include "adapters/torch/state/lending.h"
#include "adapters/torch/state/torch_streams.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/finite.h"
#include "state/internal/library_streams.h"

namespace convoy {
namespace {

// This is here because every program that saves a tensor calls ViewOf, and so links this file.
[[maybe_unused]] const bool kListsStreams = [] {
  SetLibraryStreams(&TorchStreams);
  return true;
}();

struct DTypePair {
  at::ScalarType theirs;
  DType ours;
};

constexpr auto kDTypes = std::to_array<DTypePair>({
    {at::kFloat, DType::kF32},
    {at::kDouble, DType::kF64},
    {at::kHalf, DType::kF16},
    {at::kBFloat16, DType::kBF16},
    {at::kLong, DType::kI64},
    {at::kInt, DType::kI32},
    {at::kShort, DType::kI16},
    {at::kChar, DType::kI8},
    {at::kByte, DType::kU8},
    {at::kBool, DType::kBool},
    {at::kComplexFloat, DType::kC64},
});

[[noreturn]] void ThrowInvalid(const std::string& message) {
  throw absl::BadStatusOrAccess(absl::InvalidArgumentError(message));
}

absl::StatusOr<DType> CheckedDTypeOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return absl::InvalidArgumentError("The tensor is undefined.");
  if (!tensor.is_cpu() && !tensor.is_cuda()) {
    return absl::InvalidArgumentError(absl::StrCat("The tensor is on ", tensor.device().str(),
                                                   ". Move it to the CPU or a CUDA GPU."));
  }
  if (tensor.layout() != at::kStrided) {
    return absl::InvalidArgumentError("The tensor is sparse. Use a dense one.");
  }
  const auto* pair = std::ranges::find(kDTypes, tensor.scalar_type(), &DTypePair::theirs);
  if (pair == kDTypes.end()) {
    return absl::InvalidArgumentError(absl::StrCat("The tensor's dtype, ",
                                                   c10::toString(tensor.scalar_type()),
                                                   ", is not supported. Convert it."));
  }
  return pair->ours;
}

// Compares bit by bit. Unlike Tensor::equal, this tells 0 from -0.
bool HasSameBits(const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor first = a.cpu().contiguous();
  const at::Tensor second = b.cpu().contiguous();
  return std::ranges::equal(MemoryOf(first).bytes, MemoryOf(second).bytes);
}

}  // namespace

at::TensorOptions OptionsFor(absl::string_view what, const TensorSpec& spec) {
  const auto* pair = std::ranges::find(kDTypes, spec.dtype, &DTypePair::ours);
  if (pair == kDTypes.end()) {
    ThrowInvalid(absl::StrCat(what, " is ", spec.ToString(), ", which is not supported."));
  }
  return at::TensorOptions(pair->theirs);
}

absl::StatusOr<TensorSpec> SpecOf(const at::Tensor& tensor) {
  const absl::StatusOr<DType> dtype = CheckedDTypeOf(tensor);
  if (!dtype.ok()) return dtype.status();
  return TensorSpec{*dtype, tensor.sizes().vec()};
}

Memory MemoryOf(const at::Tensor& tensor) {
  PassGates(tensor);
  return {CheckedDTypeOf(tensor).value(),
          {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()},
          PlaceOf(tensor.device())};
}

bool HasLayoutOf(const at::Tensor& tensor, const at::Tensor& like) {
  if (!like.is_non_overlapping_and_dense()) return tensor.is_contiguous();
  for (int64_t d = 0; d < like.dim(); ++d) {
    if (like.size(d) > 1 && tensor.stride(d) != like.stride(d)) return false;
  }
  return true;
}

at::Tensor InLayoutOf(const at::Tensor& tensor, const at::Tensor& like, at::ScalarType dtype) {
  if (tensor.sizes() == like.sizes() && tensor.scalar_type() == dtype &&
      tensor.device() == like.device() && HasLayoutOf(tensor, like)) {
    return tensor;
  }
  const auto format = like.is_non_overlapping_and_dense() ? at::MemoryFormat::Preserve
                                                          : at::MemoryFormat::Contiguous;
  return at::empty_like(like, dtype, format).copy_(tensor);
}

at::Tensor OwnSliceOf(const at::Tensor& whole, const Job& job) {
  const RankSlice slice = RankSlice::Of(whole.numel(), job.rank(), job.size());
  return whole.detach().contiguous().view(-1).narrow(0, static_cast<int64_t>(slice.first),
                                                     static_cast<int64_t>(slice.count));
}

Shard OwnShardOf(const at::Tensor& whole, const Job& job) {
  const RankSlice slice = RankSlice::Of(whole.numel(), job.rank(), job.size());
  return {.global_shape = whole.sizes().vec(), .offset = static_cast<int64_t>(slice.first)};
}

absl::StatusOr<at::Tensor> OwnDenseGradient(const std::string& parameter, at::Tensor gradient) {
  if (gradient.layout() != at::kStrided) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Parameter '", parameter, "' has a sparse gradient. Turn its layer's sparse option off."));
  }
  // A view and its base are two users of one storage.
  const bool is_shared = gradient.storage().use_count() > (gradient.is_view() ? 2 : 1) ||
                         (gradient.is_view() && gradient._base().use_count() > 1);
  if (is_shared) return gradient.detach().clone(at::MemoryFormat::Contiguous);
  return gradient.detach().contiguous();
}

bool IsFinite(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) return true;
  if (!tensor.is_cpu()) return tensor.isfinite().all().item<bool>();
  // AllFinite reads the memory once, where libtorch's isfinite makes several passes.
  const at::Tensor dense = tensor.contiguous();
  const Memory memory = MemoryOf(dense);
  return AllFinite(memory.dtype, memory.bytes);
}

TensorView ViewOf(const at::Tensor& tensor) {
  TensorSpec spec = SpecOf(tensor).value();
  if (!tensor.is_contiguous()) ThrowInvalid("The tensor is not contiguous. Call contiguous().");
  RefuseIfAbsent(tensor, "ViewOf");
  PassGates(tensor);
  return {tensor.data_ptr(), std::move(spec), PlaceOf(tensor.device())};
}

at::Tensor TensorOf(const ConstTensorView& view) {
  if (view.gpu()) ThrowInvalid("The view is on a GPU. Use at::from_blob.");
  at::Tensor tensor = at::empty(view.spec().shape, OptionsFor("The view", view.spec()));
  std::ranges::copy(view.bytes(), static_cast<std::byte*>(tensor.data_ptr()));
  return tensor;
}

void WriteTensor(StateWriter& writer, absl::string_view name, const at::Tensor& tensor,
                 const WriteOptions& options) {
  WriteOrLend(writer, name, tensor, std::nullopt, options);
}

bool ReadTensorInto(StateReader& reader, absl::string_view name, const at::Tensor& out) {
  if (out.is_contiguous()) return reader.Read(name, ViewOf(out));
  const c10::NoGradGuard no_grad;
  const at::Tensor staged = at::empty(out.sizes(), out.options());
  if (!reader.Read(name, ViewOf(staged))) return false;
  // copy_ refuses an expanded tensor, so skip the copy if such a tensor already has these values.
  if (out.is_non_overlapping_and_dense() || !out.equal(staged)) out.copy_(staged);
  return true;
}

void ReadTensorsInto(StateReader& reader, const NamedTensors& tensors) {
  std::map<const void*, NamedTensors> by_memory;
  for (const auto& named : tensors) by_memory[named.second.data_ptr()].push_back(named);
  const c10::NoGradGuard no_grad;
  for (const auto& [name, tensor] : tensors) {
    NamedTensors& tied = by_memory[tensor.data_ptr()];
    if (tied.size() == 1) {
      ReadTensorInto(reader, name, tensor);
      continue;
    }
    // Read all names of a tied group when its first name comes up, while each still has its old
    // value.
    std::vector<at::Tensor> olds;
    for (const auto& [alias, view] : tied) olds.push_back(view.clone());
    for (size_t i = 0; i < tied.size(); ++i) {
      const at::Tensor read = olds[i].clone();
      ReadTensorInto(reader, tied[i].first, read);
      if (!HasSameBits(read, olds[i])) tied[i].second.copy_(read);
    }
    tied.clear();
  }
}

at::Tensor ReadNewTensor(StateReader& reader, absl::string_view name, const at::Tensor& like) {
  const std::optional<TensorSpec> spec = reader.Find(name);
  if (!spec) return {};
  const at::TensorOptions options = OptionsFor(absl::StrCat("'", name, "'"), *spec)
                                        .device(like.defined() ? like.device() : at::kCPU);
  const bool is_alike = like.defined() && like.sizes() == at::IntArrayRef(spec->shape);
  at::Tensor tensor = is_alike ? at::empty_like(like, options) : at::empty(spec->shape, options);
  ReadTensorInto(reader, name, tensor);
  return tensor;
}

}  // namespace convoy

// Typed views of memory that someone else owns. convoy has no tensor class of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

struct CUstream_st;  // A cudaStream_t points to one.

namespace convoy {

// The element types of the safetensors format. Collectives reduce the integers and kF16 to kF64;
// the others can only be moved and stored.
enum class DType : uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kBool,
  kC64,
  kF8E5M2,
  kF8E4M3,
  kF8E5M2Fnuz,
  kF8E4M3Fnuz,
  kF8E8M0,
  kF6E2M3,
  kF6E3M2,
  kF4,
};

// The name that safetensors uses, such as "F32", and back.
absl::string_view DTypeName(DType dtype);
std::optional<DType> ParseDType(absl::string_view name);
size_t DTypeBits(DType dtype);

template <typename T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::kBool;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kF32 : DType::kF64;
  if constexpr (sizeof(T) == 1) return std::is_signed_v<T> ? DType::kI8 : DType::kU8;
  if constexpr (sizeof(T) == 2) return std::is_signed_v<T> ? DType::kI16 : DType::kU16;
  if constexpr (sizeof(T) == 4) return std::is_signed_v<T> ? DType::kI32 : DType::kU32;
  return std::is_signed_v<T> ? DType::kI64 : DType::kU64;
}

// Sizes of the dimensions, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

struct TensorSpec {
  DType dtype = DType::kF32;
  Shape shape;

  size_t elements() const;
  size_t bytes() const { return elements() * DTypeBits(dtype) / 8; }
  std::string ToString() const;  // Such as "F32[2, 3]".

  bool operator==(const TensorSpec&) const = default;
};

// Says that memory is a GPU's. Whatever convoy does with it comes after the work that `stream`
// has been given so far, and before the work that it is given once convoy's call has finished.
struct OnGpu {
  int device = 0;  // As cudaSetDevice counts.
  CUstream_st* stream = nullptr;

  bool operator==(const OnGpu&) const = default;
};

// Contiguous, row-major memory, aligned for its type: the host's, unless it is OnGpu. Collectives,
// gradient syncs and States take both; all else takes the host's. Use the two aliases below.
template <typename Byte>
class BasicTensorView {
 public:
  using Pointer = std::conditional_t<std::is_const_v<Byte>, const void*, void*>;

  BasicTensorView(Pointer data, TensorSpec spec, std::optional<OnGpu> gpu = std::nullopt)
      : data_(static_cast<Byte*>(data)), spec_(std::move(spec)), gpu_(gpu) {}

  // One dimension over a vector, array or span of numbers. Nothing is written into a temporary.
  template <std::ranges::contiguous_range Range>
    requires std::is_arithmetic_v<std::ranges::range_value_t<Range>> &&
             std::is_convertible_v<decltype(std::ranges::data(std::declval<Range&>())), Pointer> &&
             (std::is_const_v<Byte> || std::ranges::borrowed_range<Range>)
  BasicTensorView(Range&& range)  // NOLINT(google-explicit-constructor, *-forwarding-reference-*)
      : BasicTensorView(std::ranges::data(range), {DTypeOf<std::ranges::range_value_t<Range>>(),
                                                   {std::ranges::ssize(range)}}) {}

  // A scalar over one number.
  template <typename T>
    requires std::is_arithmetic_v<T> && std::is_convertible_v<T*, Pointer>
  BasicTensorView(T& number)  // NOLINT(google-explicit-constructor)
      : BasicTensorView(&number, {DTypeOf<T>(), {}}) {}

  // A read-only view of a writable one.
  template <typename Other>
    requires std::is_const_v<Byte> && (!std::is_const_v<Other>)
  BasicTensorView(const BasicTensorView<Other>& view)  // NOLINT(google-explicit-constructor)
      : BasicTensorView(view.data(), view.spec(), view.gpu()) {}

  Byte* data() const { return data_; }
  const TensorSpec& spec() const { return spec_; }
  std::span<Byte> bytes() const { return {data_, spec_.bytes()}; }
  const std::optional<OnGpu>& gpu() const { return gpu_; }

 private:
  Byte* data_;
  TensorSpec spec_;
  std::optional<OnGpu> gpu_;
};

using TensorView = BasicTensorView<std::byte>;
using ConstTensorView = BasicTensorView<const std::byte>;

}  // namespace convoy

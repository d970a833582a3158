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

// A tensor's element type. These are the types of the safetensors format. Collectives can reduce
// the integers, kF16, kBF16, kF32 and kF64; the other types can only be copied and stored.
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

// The name that safetensors uses for the type, such as "F32".
absl::string_view DTypeName(DType dtype);
// The type with that safetensors name, or std::nullopt if there is none.
std::optional<DType> ParseDType(absl::string_view name);
// The size of one element in bits. Some types are narrower than a byte.
size_t DTypeBits(DType dtype);

// The DType of a C++ number type, such as kF32 for float.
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

// The sizes of a tensor's dimensions, outermost first. A scalar has no dimensions.
using Shape = std::vector<int64_t>;

// The element type and shape of a tensor, without its data.
struct TensorSpec {
  DType dtype = DType::kF32;
  Shape shape;

  // The number of elements, which is 1 for a scalar.
  size_t elements() const;
  // The size of the tensor's data in bytes.
  size_t bytes() const { return elements() * DTypeBits(dtype) / 8; }
  // The type and shape as text, such as "F32[2, 3]".
  std::string ToString() const;

  bool operator==(const TensorSpec&) const = default;
};

// Marks a tensor view as GPU memory, and names the CUDA stream that uses it.
struct OnGpu {
  // The CUDA device's index, as cudaSetDevice takes it.
  int device = 0;
  // convoy's work on the memory runs after what has been queued on this stream so far, and before
  // what is queued on it once convoy's call has finished.
  CUstream_st* stream = nullptr;

  bool operator==(const OnGpu&) const = default;
};

// A view of contiguous, row-major memory that is aligned for its element type. Use it through the
// aliases TensorView and ConstTensorView. The memory must outlive the view.
//
// It is host memory unless the view has an OnGpu. Collectives, gradient syncs and States accept GPU
// memory; everything else needs host memory.
template <typename Byte>
class BasicTensorView {
 public:
  using Pointer = std::conditional_t<std::is_const_v<Byte>, const void*, void*>;

  // Views the memory at `data` as a tensor of type and shape `spec`. Give `gpu` for GPU memory.
  BasicTensorView(Pointer data, TensorSpec spec, std::optional<OnGpu> gpu = std::nullopt)
      : data_(static_cast<Byte*>(data)), spec_(std::move(spec)), gpu_(gpu) {}

  // Views a vector, array or span of numbers as a tensor of one dimension. Only a read-only view
  // can be made of a temporary container.
  template <std::ranges::contiguous_range Range>
    requires std::is_arithmetic_v<std::ranges::range_value_t<Range>> &&
             std::is_convertible_v<decltype(std::ranges::data(std::declval<Range&>())), Pointer> &&
             (std::is_const_v<Byte> || std::ranges::borrowed_range<Range>)
  BasicTensorView(Range&& range)  // NOLINT(google-explicit-constructor, *-forwarding-reference-*)
      : BasicTensorView(std::ranges::data(range), {DTypeOf<std::ranges::range_value_t<Range>>(),
                                                   {std::ranges::ssize(range)}}) {}

  // Views one number as a scalar tensor.
  template <typename T>
    requires std::is_arithmetic_v<T> && std::is_convertible_v<T*, Pointer>
  BasicTensorView(T& number)  // NOLINT(google-explicit-constructor)
      : BasicTensorView(&number, {DTypeOf<T>(), {}}) {}

  // Converts a writable view into a read-only one.
  template <typename Other>
    requires std::is_const_v<Byte> && (!std::is_const_v<Other>)
  BasicTensorView(const BasicTensorView<Other>& view)  // NOLINT(google-explicit-constructor)
      : BasicTensorView(view.data(), view.spec(), view.gpu()) {}

  Byte* data() const { return data_; }
  const TensorSpec& spec() const { return spec_; }
  std::span<Byte> bytes() const { return {data_, spec_.bytes()}; }
  // The memory's device and stream, or std::nullopt for host memory.
  const std::optional<OnGpu>& gpu() const { return gpu_; }

 private:
  Byte* data_;
  TensorSpec spec_;
  std::optional<OnGpu> gpu_;
};

// A view through which the memory can be written.
using TensorView = BasicTensorView<std::byte>;
// A read-only view.
using ConstTensorView = BasicTensorView<const std::byte>;

}  // namespace convoy

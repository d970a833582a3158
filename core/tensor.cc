#include "convoy/core/tensor.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convoy {
namespace {

struct DTypeInfo {
  const char* name;
  size_t bits;
};

// The entries are in the order of DType's enumerators.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"U8", 8},      {"I8", 8},          {"U16", 16},        {"I16", 16},    {"U32", 32},
    {"I32", 32},    {"U64", 64},        {"I64", 64},        {"F16", 16},    {"BF16", 16},
    {"F32", 32},    {"F64", 64},        {"BOOL", 8},        {"C64", 64},    {"F8_E5M2", 8},
    {"F8_E4M3", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E8M0", 8}, {"F6_E2M3", 6},
    {"F6_E3M2", 6}, {"F4", 4},
});
static_assert(kDTypes.size() == static_cast<size_t>(DType::kF4) + 1);

}  // namespace

absl::string_view DTypeName(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }

std::optional<DType> ParseDType(absl::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (name == kDTypes[i].name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

size_t DTypeBits(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).bits; }

size_t TensorSpec::elements() const {
  size_t count = 1;
  for (const int64_t size : shape) count *= static_cast<size_t>(size);
  return count;
}

std::string TensorSpec::ToString() const {
  return absl::StrCat(DTypeName(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace convoy

#include "cli/compare.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/elements.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"

namespace convoy {
namespace {

void CompareElements(std::span<const std::byte> first, std::span<const std::byte> second,
                     TensorDifference& difference) {
  const DType dtype = difference.first->dtype;
  const size_t width = DTypeBits(dtype);
  const size_t count = difference.first->elements();
  for (size_t i = 0; i < count; ++i) {
    const uint64_t a = ElementBits(first, width, i);
    const uint64_t b = ElementBits(second, width, i);
    if (a == b) continue;
    ++difference.elements;
    if (const double distance = Distance(dtype, a, b); std::isnan(distance)) {
      ++difference.nan_elements;
    } else {
      difference.largest = std::max(difference.largest, distance);
    }
  }
}

absl::Status ReadInto(std::vector<std::byte>& buffer, TensorSource& source,
                      const std::string& name) {
  const size_t size = source.contents().tensors.at(name).bytes();
  // Free the old buffer before growing, so that the two are never in memory together.
  if (size > buffer.capacity()) buffer = std::vector<std::byte>();
  buffer.resize(size);
  return source.Read(name, buffer);
}

}  // namespace

std::string TensorDifference::ToString(absl::string_view first_label,
                                       absl::string_view second_label) const {
  const std::string start = Printable(name) + ": ";
  if (!first || !second) return absl::StrCat(start, "only in ", first ? first_label : second_label);
  if (first != second) {
    return absl::StrCat(start, first->ToString(), " in ", first_label, ", but ", second->ToString(),
                        " in ", second_label);
  }
  std::string text = absl::StrCat(start, elements, " of ", Counted(first->elements(), "element"),
                                  elements == 1 ? " differs" : " differ");
  if (elements > nan_elements) absl::StrAppend(&text, ", by at most ", largest);
  if (nan_elements > 0) absl::StrAppend(&text, ", ", nan_elements, " with a NaN");
  return text;
}

absl::StatusOr<std::vector<TensorDifference>> CompareSources(TensorSource& first,
                                                             TensorSource& second) {
  std::map<std::string, TensorDifference> candidates;
  for (const auto& [name, spec] : first.contents().tensors) candidates[name].first = spec;
  for (const auto& [name, spec] : second.contents().tensors) candidates[name].second = spec;

  std::vector<TensorDifference> differences;
  std::vector<std::byte> first_bytes;
  std::vector<std::byte> second_bytes;
  for (auto& [name, difference] : candidates) {
    if (difference.first == difference.second) {
      CONVOY_RETURN_IF_ERROR(ReadInto(first_bytes, first, name));
      CONVOY_RETURN_IF_ERROR(ReadInto(second_bytes, second, name));
      if (first_bytes == second_bytes) continue;
      CompareElements(first_bytes, second_bytes, difference);
    }
    difference.name = name;
    differences.push_back(std::move(difference));
  }
  return differences;
}

}  // namespace convoy

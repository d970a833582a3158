// Finds tensors that share memory. A sharded optimizer must refuse them, since the ranks would
// disagree on which of them owns the shared elements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace convoy {

struct NamedBytes {
  std::string name;
  std::span<std::byte> bytes;
};

// Whether `earlier`, which does not start after `later`, overlaps it.
inline bool RunsInto(std::span<std::byte> earlier, std::span<std::byte> later) {
  return std::ranges::less()(later.data(), earlier.data() + earlier.size());
}

// Returns the names of two ranges that overlap, or nullopt if none do.
inline std::optional<std::pair<std::string, std::string>> FindOverlap(std::vector<NamedBytes> all) {
  std::erase_if(all, [](const NamedBytes& one) { return one.bytes.empty(); });
  std::ranges::stable_sort(all, {}, [](const NamedBytes& one) { return one.bytes.data(); });
  const auto first = std::ranges::adjacent_find(
      all, [](const auto& a, const auto& b) { return RunsInto(a.bytes, b.bytes); });
  if (first == all.end()) return std::nullopt;
  return std::pair(first->name, std::next(first)->name);
}

}  // namespace convoy

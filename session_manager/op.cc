#include "convoy/session_manager/op.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace convoy {

bool Values::Has(const AnyOp& op) const {
  return std::ranges::any_of(values_, [&](const auto& entry) { return entry.first == op; });
}

std::optional<double> Values::Scalar(const AnyOp& op) const { return Find(op).Scalar(); }

Values Values::Subset(std::span<const AnyOp> ops) const {
  Values subset;
  for (const AnyOp& op : ops) subset.Add(op, Find(op));
  return subset;
}

const detail::Value& Values::Find(const AnyOp& op) const {
  for (const auto& [fetched, value] : values_) {
    if (fetched == op) return value;
  }
  throw absl::BadStatusOrAccess(absl::InvalidArgumentError(absl::StrCat(
      "Op '", op.name(), "' was not fetched in this run. A hook asks for it in BeforeRun.")));
}

}  // namespace convoy

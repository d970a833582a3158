#include "session_manager/variable.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace convoy {

Variable::Variable(detail::VariableMemory memory, bool is_optional)
    : memory_(std::move(memory)),
      spec_(memory_.view().spec()),
      may_be_absent_(is_optional || memory_.is_per_rank) {}

absl::Status Variable::Save(StateWriter& writer) const {
  const TensorView view = memory_.view();
  if (memory_.is_per_rank) {
    writer.WritePerRank("", view);
  } else if (view.spec() == spec_) {
    writer.Write("", view, memory_.options);
  } else {
    return absl::FailedPreconditionError(absl::StrCat(
        "It was added as ", spec_.ToString(), " and is now ", view.spec().ToString(),
        ", so a restart could not resume. For a vector that grows, use AddPerRankVariable."));
  }
  return absl::OkStatus();
}

absl::Status Variable::Restore(StateReader& reader) {
  if (const TensorView view = memory_.view(); may_be_absent_ && !view.gpu() && !first_value_) {
    first_value_.emplace(view.bytes().begin(), view.bytes().end());
  }
  const std::optional<TensorSpec> saved = reader.Find("");
  if (saved) {
    Resize(saved->elements());
  } else if (first_value_) {
    Resize(first_value_->size() * 8 / DTypeBits(spec_.dtype));
    const std::span<std::byte> bytes = memory_.view().bytes();
    std::copy_n(first_value_->begin(), std::min(first_value_->size(), bytes.size()), bytes.begin());
  }
  reader.Read("", memory_.view());
  return absl::OkStatus();
}

void Variable::Resize(size_t elements) const {
  if (memory_.resize) memory_.resize(elements);
}

}  // namespace convoy

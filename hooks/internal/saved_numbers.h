// Saves a few numbers in every checkpoint, as the state of a hook.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// A State made of named numbers, which must be the same on every rank. A field that the checkpoint
// lacks gets its initial value, so a hook can be added to a run that is under way. If a list was
// saved with a different length, its first elements are restored. The fields are views of memory in
// `owner`, which this object keeps alive.
class SavedNumbers final : public State {
 public:
  using Fields = std::vector<std::pair<std::string, TensorView>>;

  SavedNumbers(std::shared_ptr<void> owner, Fields fields)
      : owner_(std::move(owner)), fields_(std::move(fields)) {
    for (const auto& [name, view] : fields_) {
      initial_.emplace_back(view.bytes().begin(), view.bytes().end());
    }
  }

  absl::Status Save(StateWriter& writer) const override {
    for (const auto& [name, view] : fields_) writer.Write(name, view);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (size_t i = 0; i < fields_.size(); ++i) {
      const auto& [name, view] = fields_[i];
      std::ranges::copy(initial_[i], view.data());
      const std::optional<TensorSpec> spec = reader.Find(name);
      if (!spec) continue;
      const TensorSpec saved{view.spec().dtype, spec->shape};
      std::vector<std::byte> bytes(saved.bytes());
      if (!reader.Read(name, {bytes.data(), saved})) continue;
      std::copy_n(bytes.begin(), std::min(bytes.size(), view.bytes().size()), view.data());
    }
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<void> owner_;
  const Fields fields_;
  std::vector<std::vector<std::byte>> initial_;
};

}  // namespace convoy

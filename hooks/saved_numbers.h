#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// A stock hook's state. It may be missing from a checkpoint, so that the hook can join a run that
// is under way. Shares its memory with the hook, which the scaffold outlives.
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
      if (reader.Find(name)) {
        reader.Read(name, view);
      } else {
        std::ranges::copy(initial_[i], view.data());
      }
    }
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<void> owner_;
  const Fields fields_;
  std::vector<std::vector<std::byte>> initial_;
};

}  // namespace convoy

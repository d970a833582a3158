// DataParallel for an ExportedModel, and the entries that tell `convoy export` about the model.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/exported_model.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// Text that is written for the readers of a checkpoint. A resumed run takes it from the model.
class SavedText final : public State {
 public:
  explicit SavedText(std::string text) : text_(std::move(text)) {}

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("", ConstTensorView(text_.data(), {DType::kU8, {std::ssize(text_)}}));
    return absl::OkStatus();
  }
  absl::Status Restore(StateReader& /*reader*/) override { return absl::OkStatus(); }

 private:
  const std::string text_;
};

std::vector<std::vector<std::string>> GroupsOfTiedNames(const ModelTensors& model) {
  std::vector<std::vector<std::string>> groups;
  std::unordered_map<const void*, size_t> places;
  for (const NamedTensors* kind : {&model.parameters, &model.buffers}) {
    for (const auto& [name, tensor] : *kind) {
      const auto [place, is_new] = places.emplace(tensor.unsafeGetTensorImpl(), groups.size());
      if (is_new) groups.emplace_back();
      groups[place->second].push_back(name);
    }
  }
  std::erase_if(groups, [](const auto& names) { return names.size() < 2; });
  return groups;
}

}  // namespace

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, const ExportedModel& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(DataParallel replica,
                          Create(scaffold, model.tensors(), optimizer, options));
  const auto add = [&](const char* suffix, std::string text) {
    scaffold.AddState(absl::StrCat("optional/", options.model_name, suffix),
                      std::make_shared<SavedText>(std::move(text)));
  };
  if (!model.config().empty()) add("_config", model.config());
  if (const auto tied = GroupsOfTiedNames(model.tensors()); !tied.empty()) {
    add("_tied", nlohmann::json(tied).dump());
  }
  return replica;
}

}  // namespace convoy

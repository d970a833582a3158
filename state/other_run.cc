#include "state/internal/other_run.h"

#include <algorithm>
#include <utility>

#include "core/internal/macros.h"
#include "state/checkpoint_loader.h"

namespace convoy {

absl::Status RestoreForEvaluation(Job& job, const StateList& list, CheckpointReader reader,
                                  const std::filesystem::path& path, PageBuffer& buffer) {
  Agreement ranks(job.communicator());
  CheckpointLoader loader(ranks, std::move(reader), /*shared=*/false);
  CONVOY_ASSIGN_OR_RETURN(const std::string damage, loader.Load(list, buffer));
  if (!damage.empty()) return absl::DataLossError(damage);

  LoadedState& loaded = loader.loaded();
  loaded.origin = "The checkpoint " + path.string();
  loaded.remedy = "Build the model as the training does.";
  for (const auto& entry : loaded.tensors) {
    const std::string& tensor = entry.first;
    const auto is_owner = [&](const NamedState& state) {
      return tensor == state.name || tensor.starts_with(state.name + "/");
    };
    if (std::ranges::none_of(list.states, is_owner)) loaded.need_not_fit.insert(tensor);
  }
  return ranks.Agree("finishing a restore", RestoreStates(job, list, loaded));
}

}  // namespace convoy

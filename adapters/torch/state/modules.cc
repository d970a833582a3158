#include "convoy/torch/modules.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "adapters/torch/model/module_tensors.h"
#include "adapters/torch/model/tied_names.h"
#include "adapters/torch/model/weight_average.h"
#include "adapters/torch/state/model_state.h"
#include "adapters/torch/tensor_spec.h"
#include "checkpoint/internal/hugging_face.h"
#include "checkpoint/internal/safetensors.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "state/internal/warm_start.h"

namespace convoy {
namespace {

absl::Status WriteModule(NamedTensors tensors, const std::filesystem::path& path) {
  // ReplaceFile's rename would replace a device, a pipe or a link to a folder with a regular file.
  if (std::error_code error; exists(path, error) && !is_regular_file(path, error)) {
    return absl::FailedPreconditionError("It exists, and is no regular file. Use another name.");
  }
  // Write wider dtypes first, so that every tensor is aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& named) { return named.second.element_size(); });
  std::vector<SafetensorsEntry> entries;
  std::vector<std::span<const std::byte>> pieces(1);
  for (auto& [name, tensor] : tensors) {
    tensor = tensor.detach().cpu().contiguous();
    const TensorView view = ViewOf(tensor);
    entries.push_back({name, view.spec()});
    pieces.emplace_back(view.bytes());
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string header,
                          EncodeSafetensorsHeader(entries, hugging_face::FileMetadata()));
  pieces.front() = std::as_bytes(std::span(header));
  return ReplaceFile(*MakePosixFileSystem(), path, pieces);
}

// Reads into copies on the host first, so that an error leaves the module unchanged.
absl::StatusOr<WarmStartReport> ReadModule(const NamedTensors& tensors,
                                           const std::filesystem::path& path,
                                           const WarmStartOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenTensorSource(path));
  std::vector<at::Tensor> copies;
  std::vector<TensorToFill> wanted;
  for (const auto& [name, tensor] : tensors) {
    const TensorView copy =
        ViewOf(copies.emplace_back(at::empty(tensor.sizes(), tensor.scalar_type())));
    wanted.push_back({name, copy.spec(), copy.bytes()});
  }
  CONVOY_ASSIGN_OR_RETURN(WarmStartReport report,
                          FillTensors(wanted, TiedNames(tensors), *source, options));
  const std::set<std::string> loaded(report.loaded.begin(), report.loaded.end());
  const c10::NoGradGuard no_grad;
  std::vector<size_t> to_copy;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    if (!loaded.contains(name)) continue;
    if (at::has_internal_overlap(tensor) != at::MemOverlap::Yes) {
      to_copy.push_back(i);
    } else if (!tensor.cpu().equal(copies[i])) {
      return absl::FailedPreconditionError(absl::StrCat(
          "'", name, "' is expanded, so it cannot take other values. Clone it, or `skip` it."));
    }
  }
  for (const size_t i : to_copy) tensors[i].second.copy_(copies[i]);
  return report;
}

}  // namespace

void AddModule(Scaffold& scaffold, const std::string& name, const torch::nn::Module& module) {
  // A restore changes the module despite the const, which protects little: even a const module
  // hands out writable tensors.
  auto view = std::make_shared<ModelView>(ModelView::Of(const_cast<torch::nn::Module&>(module)));
  const auto state = std::make_shared<ModelState>(scaffold.job(), std::move(view));
  ModelState::AddTo(scaffold, name, state, state);
}

absl::Status SaveWeights(const torch::nn::Module& module, const std::filesystem::path& path,
                         const SaveWeightsOptions& options) {
  return SaveWeights(ModelTensorsOf(module), path, options);
}

absl::Status SaveWeights(const ModelTensors& model, const std::filesystem::path& path,
                         const SaveWeightsOptions& options) {
  const auto save = [&] {
    NamedTensors tensors = TensorsOf(model);
    for (auto& [name, tensor] : tensors) {
      if (options.averaged) tensor = AverageOrSelf(tensor);
    }
    return WriteModule(std::move(tensors), path);
  };
  return Prefix(absl::StrCat("Cannot save weights to ", path.string(), ": "),
                CatchExceptions(save));
}

absl::StatusOr<WarmStartReport> LoadWeights(torch::nn::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options) {
  return LoadWeights(ModelTensorsOf(module), path, options);
}

absl::StatusOr<WarmStartReport> LoadWeights(const ModelTensors& model,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options) {
  auto report = CatchExceptions([&] { return ReadModule(TensorsOf(model), path, options); });
  if (report.ok()) return report;
  return Prefix(absl::StrCat("Cannot load weights from ", path.string(), ": "), report.status());
}

}  // namespace convoy

#include "convoy/torch/modules.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/block_traffic.h"
#include "adapters/torch/blocks/sliced_state.h"
#include "adapters/torch/model/module_tensors.h"
#include "adapters/torch/model/tied_names.h"
#include "adapters/torch/model/weight_average.h"
#include "adapters/torch/state/model_state.h"
#include "adapters/torch/tensor_spec.h"
#include "checkpoint/internal/hugging_face.h"
#include "checkpoint/internal/safetensors.h"
#include "collectives/internal/agreement.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "state/internal/warm_start.h"

namespace convoy {
namespace {

// Writes the tensors that `fetch` returns, one at a time.
absl::Status WriteModule(std::vector<SafetensorsEntry>& entries, const std::filesystem::path& path,
                         const std::function<at::Tensor()>& fetch) {
  // The rename would replace a device, a pipe or a link to a folder with a regular file.
  if (std::error_code error; exists(path, error) && !is_regular_file(path, error)) {
    return absl::FailedPreconditionError("It exists, and is no regular file. Use another name.");
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string header,
                          EncodeSafetensorsHeader(entries, hugging_face::FileMetadata()));
  return ReplaceFile(*MakePosixFileSystem(), path, [&](PendingFile& file) {
    absl::Status status = file.Append(std::as_bytes(std::span(header)));
    for (size_t i = 0; status.ok() && i < entries.size(); ++i) {
      const at::Tensor tensor = fetch().detach().cpu().contiguous();
      status = file.Append(ViewOf(tensor).bytes());
    }
    return status;
  });
}

// Returns the traffic of the sharded blocks among `tensors`, or null if there are none.
BlockTraffic* BlockTrafficOf(const NamedTensors& tensors) {
  for (const auto& named : tensors) {
    if (const auto sliced = SlicedParameter::Of(named.second)) return &sliced->traffic();
  }
  return nullptr;
}

absl::Status SaveTensors(NamedTensors tensors, const std::filesystem::path& path, bool averaged) {
  // Write wider dtypes first, so that every tensor is aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& named) {
    return HeldTensor::Of(named.second).values.element_size();
  });
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    CONVOY_ASSIGN_OR_RETURN(const TensorSpec held, SpecOf(HeldTensor::Of(tensor).values));
    entries.push_back({name, {held.dtype, tensor.sizes().vec()}});
  }
  size_t fetched = 0;
  const auto fetch = [&] {
    const at::Tensor& tensor = tensors[fetched++].second;
    const HeldTensor held = HeldTensor::Of(tensor);
    const at::Tensor values = averaged ? AverageOrSelf(held.values) : held.values;
    return held.shard ? GatherLike(tensor, values) : values;
  };
  const BlockTraffic* const traffic = BlockTrafficOf(tensors);
  if (traffic == nullptr) return WriteModule(entries, path, fetch);

  Job& job = traffic->job();
  CONVOY_RETURN_IF_ERROR(job.communicator().Barrier("SaveWeights of blocks").Wait());
  const absl::Status written =
      job.is_chief() ? WriteModule(entries, path, fetch) : absl::OkStatus();
  while (fetched < tensors.size()) fetch();  // A chief that has failed still takes part.
  return Agreement(job.communicator()).Agree("saving weights", written);
}

// Reads into copies on the host first, so that an error leaves the module unchanged.
absl::StatusOr<WarmStartReport> ReadModule(const NamedTensors& tensors,
                                           const std::filesystem::path& path,
                                           const WarmStartOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenTensorSource(path));
  std::vector<at::Tensor> copies;
  std::vector<TensorToFill> wanted;
  for (const auto& [name, tensor] : tensors) {
    const auto [held, shard] = HeldTensor::Of(tensor);
    const TensorView copy =
        ViewOf(copies.emplace_back(at::empty(held.sizes(), held.scalar_type())));
    wanted.push_back({name,
                      {copy.spec().dtype, tensor.sizes().vec()},
                      copy.bytes(),
                      shard ? static_cast<uint64_t>(shard->offset * held.element_size()) : 0});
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
  for (const size_t i : to_copy) HeldTensor::Of(tensors[i].second).values.copy_(copies[i]);
  if (BlockTraffic* traffic = BlockTrafficOf(tensors)) traffic->ForgetGathered();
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
  const auto save = [&] { return SaveTensors(TensorsOf(model), path, options.averaged); };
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
  return Prefix(absl::StrCat("Cannot load weights from ", WithoutSecrets(path.string()), ": "),
                report.status());
}

}  // namespace convoy

#include "adapters/torch/blocks/sliced_state.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <ranges>

#include "adapters/torch/blocks/block_traffic.h"
#include "adapters/torch/state/lending.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {

HeldTensor HeldTensor::Of(const at::Tensor& tensor) {
  const std::shared_ptr<SlicedParameter> sliced = SlicedParameter::Of(tensor);
  return sliced ? HeldTensor{sliced->slice(), sliced->shard()} : HeldTensor{tensor};
}

void HeldTensor::Write(StateWriter& writer, const std::string& name,
                       const WriteOptions& options) const {
  WriteOrLend(writer, name, values, shard, options);
}

bool HasSlicedParameters(const NamedTensors& tensors) {
  return std::ranges::any_of(
      tensors, [](const auto& named) { return SlicedParameter::Of(named.second) != nullptr; });
}

void AddSlicedParameters(Scaffold& scaffold, const std::string& model,
                         const NamedTensors& parameters) {
  std::shared_ptr<BlockTraffic> traffic;
  // In reverse, so that a tied parameter is left with its first name.
  for (const auto& [name, parameter] : std::views::reverse(parameters)) {
    const std::shared_ptr<SlicedParameter> sliced = SlicedParameter::Of(parameter);
    if (!sliced) continue;
    sliced->name = name;
    traffic = sliced->shared_traffic();
    scaffold.contents().saved.sliced.insert(JoinNames(model, name));
  }
  if (traffic) scaffold.AddStepListener(traffic);
}

void ReadHeldTensors(StateReader& reader,
                     const std::vector<std::pair<std::string, HeldTensor>>& tensors) {
  NamedTensors whole;
  for (const auto& [name, held] : tensors) {
    if (held.shard) {
      reader.ReadShard(name, ViewOf(held.values), *held.shard);
    } else {
      whole.emplace_back(name, held.values);
    }
  }
  ReadTensorsInto(reader, whole);
}

at::Tensor GatherLike(const at::Tensor& parameter, const at::Tensor& slice) {
  Job& job = SlicedParameter::Of(parameter)->traffic().job();
  at::Tensor whole = at::empty(parameter.sizes(), slice.options());
  OwnSliceOf(whole, job).copy_(slice);
  const Memory memory = MemoryOf(whole);
  ThrowIfFailed(
      job.communicator().services().GatherForUpdate({&memory, 1}, "a block's weights").Wait());
  return whole;
}

}  // namespace convoy

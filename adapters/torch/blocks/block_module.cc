#include "convoy/torch/detail/block_module.h"

#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/block_passes.h"
#include "adapters/torch/blocks/recomputation.h"

namespace convoy::detail {

struct BlockModule::State {
  std::string Name() const {
    return sharded ? "'" + sharded->parameters.front()->name + "'" : "a " + module->name();
  }
  void Convert(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype) const;

  std::shared_ptr<torch::nn::Module> module;
  BlockOptions options;
  std::shared_ptr<ShardedBlock> sharded;  // It is null if the block shards no parameter.
};

namespace {

absl::Status CheckBlockOptions(const BlockOptions& options) {
  if (!options.shard && (options.dtype || options.replicate_on_hosts)) {
    return absl::InvalidArgumentError(
        "A block's dtype and replicate_on_hosts say how it is gathered, so they need `shard`. For "
        "16 bits without that, use Autocast.");
  }
  if (options.dtype.value_or(at::kHalf) == at::kHalf || options.dtype == at::kBFloat16) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("A block got the dtype ",
                                                 c10::toString(*options.dtype),
                                                 ". Give torch::kBFloat16 or torch::kHalf."));
}

class OneCall final : public BlockCall {
 public:
  explicit OneCall(const BlockModule::State& block) : block_(block) {
    if (!block.sharded) return;
    call_ = passes().BeginForward(block.sharded);
    for (const auto& sliced : block.sharded->parameters) {
      versions_.push_back(sliced->parameter()._version());
      if (sliced->parameter().dtype() == sliced->slice().dtype()) continue;
      inner_dtype_ = sliced->parameter().scalar_type();
      outer_dtype_ = sliced->slice().scalar_type();
    }
  }
  OneCall(const OneCall&) = delete;
  OneCall& operator=(const OneCall&) = delete;

  ~OneCall() override {
    // Autocast would keep its copies of all blocks' parameters until its scope ends.
    at::autocast::clear_cache();
    if (!block_.sharded) return;
    for (const auto& sliced : block_.sharded->parameters) sliced->Release();
  }

  void Take(at::Tensor& input) override {
    if (!input.defined()) return;
    if (inner_dtype_ && input.is_floating_point()) {
      // The results get the dtype of the first such argument.
      if (!std::exchange(has_float_input_, true)) outer_dtype_ = input.scalar_type();
      input = input.to(*inner_dtype_);
    }
  }

  void Watch(const at::Tensor& input) override {
    if (input.defined()) inputs_.push_back(input);
  }

  bool recomputes() const override {
    return block_.options.recompute && c10::GradMode::is_enabled();
  }

  void Record(std::function<void()> again) override {
    if (!again) {
      ThrowIfFailed(absl::InvalidArgumentError(
          absl::StrCat("The block of ", block_.Name(),
                       " recomputes, so it keeps a copy of each argument. Pass only what can be "
                       "copied, and a std::vector in place of a TensorList.")));
    }
    const std::vector<at::Tensor> parameters = block_.module->parameters();
    inputs_.insert(inputs_.end(), parameters.begin(), parameters.end());
    recomputation_ = std::make_shared<Recomputation>(
        Recomputation::Pass{block_.Name(), std::move(again), std::move(inputs_),
                            block_.module->named_buffers().pairs()});
    capture_ = recomputation_->Capture();
  }

  void Finish(const std::vector<at::Tensor*>& outputs) override {
    capture_.reset();
    if (recomputation_) recomputation_->CheckInputs();
    if (!block_.sharded) return;
    for (size_t i = 0; i < versions_.size(); ++i) {
      const SlicedParameter& sliced = *block_.sharded->parameters[i];
      if (sliced.parameter()._version() == versions_[i]) continue;
      ThrowIfFailed(absl::FailedPreconditionError(absl::StrCat(
          "A forward pass has written to '", sliced.name,
          "', of which it had only a copy. Do that between steps, or leave the layer unsharded.")));
    }
    for (at::Tensor* output : outputs) {
      if (!output->defined()) continue;
      if (output->scalar_type() == inner_dtype_) *output = output->to(outer_dtype_);
      if (SlicedParameter::Of(*output)) *output = output->clone();
    }
    // The graph of a repeated pass is dropped, and the first pass's hooks gather the parameters.
    if (!Recomputation::IsRepeating()) passes().EndForward(call_, outputs);
  }

 private:
  BlockPasses& passes() const { return block_.sharded->parameters.front()->traffic().passes(); }

  const BlockModule::State& block_;
  BlockPasses::Call call_;
  std::vector<int64_t> versions_;
  std::optional<c10::ScalarType> inner_dtype_;
  c10::ScalarType outer_dtype_ = at::kFloat;
  bool has_float_input_ = false;
  std::vector<at::Tensor> inputs_;
  std::shared_ptr<Recomputation> recomputation_;
  std::shared_ptr<void> capture_;
};

struct OwnParameter {
  std::string name;
  at::Tensor tensor;
  bool keeps_dtype = false;
};

// Lists the parameters of `module`, apart from those that only sharded blocks inside it have.
// NOLINTNEXTLINE(misc-no-recursion)
void ListOwnParameters(const torch::nn::Module& module, const std::string& prefix,
                       std::vector<OwnParameter>& out) {
  // Batch norm takes 16-bit inputs, but its parameters must have the dtype of its statistics.
  const bool keeps_dtype = module.named_buffers(/*recurse=*/false).contains("running_mean");
  for (const auto& named : module.named_parameters(/*recurse=*/false)) {
    if (named.value().defined()) out.push_back({prefix + named.key(), named.value(), keeps_dtype});
  }
  for (const auto& child : module.named_children()) {
    const auto* block = dynamic_cast<const BlockModule*>(child.value().get());
    if (block != nullptr && block->is_sharded()) continue;
    ListOwnParameters(*child.value(), prefix + child.key() + ".", out);
  }
}

std::shared_ptr<ShardedBlock> ShardParameters(Job& job, const torch::nn::Module& module,
                                              const BlockOptions& options) {
  std::vector<OwnParameter> parameters;
  ListOwnParameters(module, "", parameters);
  const auto block = std::make_shared<ShardedBlock>();
  for (const auto& [name, parameter, keeps_dtype] : parameters) {
    if (parameter.numel() == 0) continue;
    const std::shared_ptr<BlockTraffic> traffic = BlockTraffic::Of(job);
    ThrowIfFailed(traffic->CheckApartFrom({{name, parameter}}));
    std::shared_ptr<SlicedParameter> sliced = SlicedParameter::Of(parameter);
    BlockOptions own = options;
    if (keeps_dtype) own.dtype.reset();
    if (!sliced) sliced = SlicedParameter::Create(traffic, parameter, name, own);
    if (std::ranges::count(block->parameters, sliced) == 0) block->parameters.push_back(sliced);
  }
  return block->parameters.empty() ? nullptr : block;
}

[[noreturn]] void RefuseArchive(const BlockModule::State& block) {
  throw absl::BadStatusOrAccess(absl::FailedPreconditionError(
      absl::StrCat("The block of ", block.Name(),
                   " is sharded, which torch::save and torch::load cannot follow. Use convoy's "
                   "SaveWeights and LoadWeights.")));
}

}  // namespace

void BlockModule::State::Convert(std::optional<c10::Device> device,
                                 std::optional<c10::ScalarType> dtype) const {
  for (const auto& tensors : {module->parameters(), module->buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      if (const auto sliced = SlicedParameter::Of(tensor)) {
        sliced->Convert(device, dtype);
      } else if (tensor.defined()) {
        tensor.set_data(
            tensor.to(device.value_or(tensor.device()), dtype.value_or(tensor.scalar_type())));
      }
    }
  }
}

BlockModule::BlockModule(Job& job, std::shared_ptr<torch::nn::Module> module,
                         const BlockOptions& options)
    : Module("convoy::Block"), state_(std::make_shared<State>(State{std::move(module), options})) {
  ThrowIfFailed(CheckBlockOptions(options));
  if (options.recompute) Recomputation::Install();
  const torch::nn::Module& wrapped = *state_->module;
  for (const auto& named : wrapped.named_parameters(/*recurse=*/false)) {
    const at::Tensor& parameter = named.value();
    register_parameter(named.key(), parameter, parameter.defined() && parameter.requires_grad());
  }
  for (const auto& named : wrapped.named_buffers(/*recurse=*/false)) {
    register_buffer(named.key(), named.value());
  }
  for (const auto& named : wrapped.named_children()) register_module(named.key(), named.value());
  if (options.shard) state_->sharded = ShardParameters(job, wrapped, options);
}

bool BlockModule::is_sharded() const { return state_->options.shard; }

std::unique_ptr<BlockCall> BlockModule::BeginCall() { return std::make_unique<OneCall>(*state_); }

void BlockModule::train(bool on) { state_->module->train(on); }
bool BlockModule::is_training() const noexcept { return state_->module->is_training(); }

void BlockModule::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  state_->sharded ? state_->Convert(device, dtype)
                  : state_->module->to(device, dtype, non_blocking);
}

void BlockModule::to(torch::Dtype dtype, bool non_blocking) {
  state_->sharded ? state_->Convert({}, dtype) : state_->module->to(dtype, non_blocking);
}

void BlockModule::to(torch::Device device, bool non_blocking) {
  state_->sharded ? state_->Convert(device, {}) : state_->module->to(device, non_blocking);
}

void BlockModule::save(torch::serialize::OutputArchive& archive) const {
  if (state_->sharded) RefuseArchive(*state_);
  state_->module->save(archive);
}

void BlockModule::load(torch::serialize::InputArchive& archive) {
  if (state_->sharded) RefuseArchive(*state_);
  state_->module->load(archive);
}

}  // namespace convoy::detail

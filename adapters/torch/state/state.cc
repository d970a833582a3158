#include "convoy/torch/state.h"

#include <ATen/Context.h>
#include <torch/serialize/archive.h>

#include <cstdint>
#include <map>
#include <optional>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "adapters/torch/state/generator_state.h"
#include "adapters/torch/tensor_spec.h"

namespace convoy {
namespace {

// Saved beside each tensor: whether it is undefined, is still the tensor that the program created,
// or was assigned during the run.
enum class Origin : uint8_t { kUndefined, kProgram, kAssignedOnCpu, kAssignedOnGpu };

class Members final : public State {
 public:
  Members(std::vector<Member> members, bool is_per_rank)
      : members_(std::move(members)), is_per_rank_(is_per_rank) {}

  absl::Status Save(StateWriter& writer) const override {
    NoteFirstTensors();
    for (const auto& [name, value] : members_) {
      if (const auto* number = std::get_if<TensorView>(&value)) {
        Write(writer, name, *number);
      } else if (at::Tensor* const* tensor = std::get_if<at::Tensor*>(&value)) {
        SaveTensor(writer, name, **tensor);
      } else {
        const std::vector<at::Tensor>& tensors = *std::get<std::vector<at::Tensor>*>(value);
        const int64_t length = std::ssize(tensors);
        Write(writer, Below(name, "length"), length);
        for (int64_t i = 0; i < length; ++i) SaveTensor(writer, Below(name, i), tensors[i]);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    NoteFirstTensors();
    for (const auto& [name, value] : members_) {
      if (const auto* number = std::get_if<TensorView>(&value)) {
        reader.Read(name, *number);
      } else if (at::Tensor* const* tensor = std::get_if<at::Tensor*>(&value)) {
        RestoreTensor(reader, name, **tensor);
      } else if (int64_t length = 0; reader.Read(Below(name, "length"), length)) {
        std::vector<at::Tensor>& tensors = *std::get<std::vector<at::Tensor>*>(value);
        tensors.resize(length);
        for (int64_t i = 0; i < length; ++i) RestoreTensor(reader, Below(name, i), tensors[i]);
      }
    }
    return absl::OkStatus();
  }

 private:
  static std::string Below(const std::string& name, const absl::AlphaNum& part) {
    return absl::StrCat(name, name.empty() ? "" : "/", part);
  }

  void Write(StateWriter& writer, const std::string& name, const ConstTensorView& view) const {
    is_per_rank_ ? writer.WritePerRank(name, view) : writer.Write(name, view);
  }

  // Remembers the tensors that the program created. It acts once, at the start of the first
  // session, when they all exist.
  void NoteFirstTensors() const {
    if (std::exchange(has_first_tensors_, true)) return;
    for (const auto& [name, value] : members_) {
      if (at::Tensor* const* tensor = std::get_if<at::Tensor*>(&value)) {
        first_tensors_[name] = **tensor;
      } else if (const auto* const* list = std::get_if<std::vector<at::Tensor>*>(&value)) {
        for (size_t i = 0; i < (*list)->size(); ++i) first_tensors_[Below(name, i)] = (**list)[i];
      }
    }
  }

  at::Tensor FirstTensor(const std::string& name) const {
    const auto found = first_tensors_.find(name);
    return found == first_tensors_.end() ? at::Tensor() : found->second;
  }

  void SaveTensor(StateWriter& writer, const std::string& name, const at::Tensor& tensor) const {
    Origin origin = Origin::kUndefined;
    if (tensor.defined()) {
      origin = tensor.is_cpu() ? Origin::kAssignedOnCpu : Origin::kAssignedOnGpu;
      if (tensor.is_same(FirstTensor(name))) origin = Origin::kProgram;
      Write(writer, name, ViewOf(tensor.detach().contiguous()));
    }
    const auto code = static_cast<uint8_t>(origin);
    Write(writer, Below(name, "origin"), code);
  }

  void RestoreTensor(StateReader& reader, const std::string& name, at::Tensor& tensor) const {
    uint8_t origin = 0;
    if (!reader.Read(Below(name, "origin"), origin)) return;
    const at::Tensor first = FirstTensor(name);
    if (Origin{origin} == Origin::kProgram && first.defined()) {
      tensor = first;
      if (reader.Find(name) == SpecOf(first).value()) {
        ReadTensorInto(reader, name, first);
      } else {
        first.set_data(ReadNewTensor(reader, name, first));
      }
      return;
    }
    tensor = ReadNewTensor(reader, name);
    if (Origin{origin} == Origin::kAssignedOnGpu && at::hasCUDA()) tensor = tensor.to(at::kCUDA);
  }

  const std::vector<Member> members_;
  const bool is_per_rank_;
  mutable bool has_first_tensors_ = false;
  mutable std::map<std::string, at::Tensor> first_tensors_;
};

class OwnGenerator final : public State {
 public:
  explicit OwnGenerator(at::Generator generator) : generator_(std::move(generator)) {}

  absl::Status Save(StateWriter& writer) const override {
    writer.WritePerRank("", ViewOf(StateOfGenerator(generator_)));
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    const at::Tensor state = StateOfGenerator(generator_);
    if (reader.Read("", ViewOf(state))) SetGeneratorState(generator_, state);
    return absl::OkStatus();
  }

 private:
  const at::Generator generator_;
};

class Archived final : public State {
 public:
  Archived(std::function<void(torch::serialize::OutputArchive&)> save,
           std::function<void(torch::serialize::InputArchive&)> load)
      : save_(std::move(save)), load_(std::move(load)) {}

  absl::Status Save(StateWriter& writer) const override {
    torch::serialize::OutputArchive archive;
    save_(archive);
    std::ostringstream stream;
    archive.save_to(stream);
    const std::string bytes = stream.str();
    writer.WritePerRank("", {bytes.data(), {DType::kU8, {std::ssize(bytes)}}});
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    const std::optional<TensorSpec> spec = reader.Find("");
    std::string bytes(spec ? spec->elements() : 0, '\0');
    if (!reader.Read("", {bytes.data(), {DType::kU8, {std::ssize(bytes)}}}))
      return absl::OkStatus();
    torch::serialize::InputArchive archive;
    archive.load_from(bytes.data(), bytes.size());
    load_(archive);
    return absl::OkStatus();
  }

 private:
  const std::function<void(torch::serialize::OutputArchive&)> save_;
  const std::function<void(torch::serialize::InputArchive&)> load_;
};

}  // namespace

std::shared_ptr<State> StateOf(std::vector<Member> members) {
  return std::make_shared<Members>(std::move(members), /*is_per_rank=*/false);
}

void AddTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor) {
  scaffold.AddState(std::move(name), StateOf({{"", tensor}}));
}

void AddPerRankTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor) {
  scaffold.AddState(std::move(name), std::make_shared<Members>(std::vector<Member>{{"", tensor}},
                                                               /*is_per_rank=*/true));
}

void AddGenerator(Scaffold& scaffold, std::string name, at::Generator generator) {
  scaffold.AddState(std::move(name), std::make_shared<OwnGenerator>(std::move(generator)));
}

void detail::AddArchived(Scaffold& scaffold, std::string name,
                         std::function<void(torch::serialize::OutputArchive&)> save,
                         std::function<void(torch::serialize::InputArchive&)> load) {
  scaffold.AddState(std::move(name), std::make_shared<Archived>(std::move(save), std::move(load)));
}

}  // namespace convoy

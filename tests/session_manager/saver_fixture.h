// A small program's state, of all three kinds, whose every value follows from a step number.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy::test {

// A State made of two functions.
class LambdaState final : public State {
 public:
  explicit LambdaState(
      std::function<void(StateWriter&)> save,
      std::function<void(StateReader&)> restore = [](StateReader&) {})
      : save_(std::move(save)), restore_(std::move(restore)) {}

  absl::Status Save(StateWriter& writer) const override {
    save_(writer);
    return absl::OkStatus();
  }
  absl::Status Restore(StateReader& reader) override {
    restore_(reader);
    return absl::OkStatus();
  }

 private:
  std::function<void(StateWriter&)> save_;
  std::function<void(StateReader&)> restore_;
};

inline void AddLambdaState(Scaffold& scaffold, std::string name, LambdaState state) {
  scaffold.AddState(std::move(name), std::make_shared<LambdaState>(std::move(state)));
}

struct ModelValues {
  static constexpr int64_t kRows = 7;
  static constexpr int64_t kColumns = 13;

  // `size` is the number of elements of each layer.
  static ModelValues At(int64_t step, int rank, int ranks, size_t size = 20'000) {
    ModelValues values{.step = step, .first_moment = kRows * kColumns * rank / ranks};
    values.layers.assign(4, std::vector<float>(size));
    auto next = static_cast<float>(step);
    for (std::vector<float>& layer : values.layers) std::iota(layer.begin(), layer.end(), next++);
    values.moments.resize((kRows * kColumns * (rank + 1) / ranks) - values.first_moment);
    std::iota(values.moments.begin(), values.moments.end(), (step * 1000) + values.first_moment);
    values.replay.assign((step % 5) + rank, static_cast<uint8_t>(step + rank));
    return values;
  }

  bool operator==(const ModelValues&) const = default;

  int64_t step = 0;
  std::vector<std::vector<float>> layers;  // Replicated.
  int64_t first_moment = 0;
  std::vector<double> moments;  // This rank's shard.
  std::vector<uint8_t> replay;  // This rank's own, of a size that changes.
};

class Model final : public State {
 public:
  // Joins `scaffold` as "model", with the values of step 0.
  static Model& AddTo(Scaffold& scaffold, size_t layer_size = 20'000) {
    const auto model = std::make_shared<Model>(scaffold.job(), layer_size);
    scaffold.AddState("model", model);
    return *model;
  }

  Model(const Job& job, size_t layer_size) : job_(job), layer_size_(layer_size) { GoTo(0); }

  ModelValues ValuesAt(int64_t step) const {
    return ModelValues::At(step, job_.rank(), job_.size(), layer_size_);
  }
  void GoTo(int64_t step) { values = ValuesAt(step); }
  bool IsAt(int64_t step) const { return values == ValuesAt(step); }

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("step", values.step);
    for (size_t i = 0; i < values.layers.size(); ++i) {
      writer.Write("layer" + std::to_string(i), values.layers[i], {.must_be_finite = true});
    }
    writer.WriteShard("moments", values.moments, OwnShard(), {.must_be_finite = true});
    writer.WritePerRank("replay", values.replay);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    ++restores;
    reader.Read("step", values.step);
    for (size_t i = 0; i < values.layers.size(); ++i) {
      reader.Read("layer" + std::to_string(i), values.layers[i]);
    }
    reader.ReadShard("moments", values.moments, OwnShard());
    if (const auto spec = reader.Find("replay")) values.replay.resize(spec->elements());
    reader.Read("replay", values.replay);
    return absl::OkStatus();
  }

  ModelValues values;
  int restores = 0;

 private:
  Shard OwnShard() const {
    return {{ModelValues::kRows, ModelValues::kColumns}, values.first_moment};
  }

  const Job& job_;
  const size_t layer_size_;
};

}  // namespace convoy::test

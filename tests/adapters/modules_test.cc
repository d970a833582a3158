#include "convoy/torch/modules.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

struct Teacher : torch::nn::Module {
  explicit Teacher(double value, int64_t columns = 3)
      : weight(
            register_parameter("weight", (at::arange(2 * columns) + value).view({columns, 2}).t())),
        flags(register_buffer("flags", at::full({3}, value, at::kByte))),
        count(register_buffer("count", at::full({}, value, at::kLong))) {}

  bool Equals(const Teacher& other) const {
    return weight.equal(other.weight) && flags.equal(other.flags) && count.equal(other.count);
  }

  at::Tensor weight;  // Not contiguous.
  at::Tensor flags;
  at::Tensor count;
};

TEST(ModulesTest, SavedWeightsLoadIntoAnotherModule) {
  const TempDirectory folder;
  const auto file = folder / "new/teacher.safetensors";
  ASSERT_OK(SaveWeights(Teacher(7), file));
  Teacher loaded(0);
  EXPECT_THAT(LoadWeights(loaded, file, {.skip = {"count"}}).value().unused,
              ::testing::ElementsAre("count"));
  EXPECT_EQ(loaded.count.item<int64_t>(), 0);
  ASSERT_OK(LoadWeights(loaded, file));
  EXPECT_TRUE(loaded.Equals(Teacher(7)));

  Teacher wider(0, 4);
  EXPECT_THAT(LoadWeights(wider, file),
              FailsWith(absl::StatusCode::kFailedPrecondition, "'weight' is F32[2, 4]"));
  EXPECT_TRUE(wider.Equals(Teacher(0, 4)));
  Teacher expanded(0);
  expanded.flags.set_(at::zeros({1}, at::kByte).expand({3}));
  EXPECT_THAT(LoadWeights(expanded, file),
              FailsWith(absl::StatusCode::kFailedPrecondition, "'flags' is expanded"));
  EXPECT_TRUE(expanded.Equals(Teacher(0)));
  EXPECT_THAT(SaveWeights(loaded, folder.path()),
              FailsWith(absl::StatusCode::kFailedPrecondition, "no regular file"));
}

TEST(ModulesTest, EveryKindOfModelSavesAndLoadsItsWeights) {
  const TempDirectory folder;
  ASSERT_OK(SaveWeights(Teacher(7), folder / "module"));
  Teacher scripted(0);
  torch::jit::Module script("Teacher");
  script.register_parameter("weight", scripted.weight, /*is_buffer=*/false);
  script.register_buffer("flags", scripted.flags);
  script.register_buffer("count", scripted.count);
  ASSERT_OK(LoadWeights(script, folder / "module"));
  EXPECT_TRUE(scripted.Equals(Teacher(7)));

  ASSERT_OK(SaveWeights(script, folder / "script"));
  Teacher listed(0);
  const ModelTensors tensors{.parameters = {{"weight", listed.weight}, {"absent", at::Tensor()}},
                             .buffers = {{"flags", listed.flags}, {"count", listed.count}}};
  ASSERT_OK(LoadWeights(tensors, folder / "script"));
  EXPECT_TRUE(listed.Equals(Teacher(7)));

  ASSERT_OK(SaveWeights(tensors, folder / "model.safetensors"));
  Teacher loaded(0);
  ASSERT_OK(LoadWeights(loaded, folder.path()));
  EXPECT_TRUE(loaded.Equals(Teacher(7)));
}

TEST(ModulesTest, OneStoredNameFillsTiedWeightsButNoOtherView) {
  const TempDirectory folder;
  const at::Tensor stored = at::arange(4, at::kFloat).view({2, 2});
  ASSERT_OK(SaveWeights(ModelTensors{.parameters = {{"words", stored}}}, folder / "w"));
  const at::Tensor weight = at::zeros({2, 2});
  const auto load_with_head = [&](const at::Tensor& head) {
    return LoadWeights(ModelTensors{.parameters = {{"head", head}, {"words", weight}}},
                       folder / "w");
  };
  for (const at::Tensor& other : {weight.clone(), weight.t()}) {
    EXPECT_THAT(load_with_head(other), FailsWith(absl::StatusCode::kFailedPrecondition, "'head'"));
  }
  EXPECT_THAT(load_with_head(weight.detach()).value().loaded,
              ::testing::UnorderedElementsAre("head", "words"));
  EXPECT_TRUE(weight.equal(stored));
}

TEST(ModulesTest, AnAddedModuleResumesAndLoadsFromItsRun) {
  const TempDirectory run_dir;
  for (const int64_t last_step : {2, 5}) {
    Job job = MakeSoloJob({.default_run_dir = run_dir.path()});
    const Teacher teacher(0);
    Scaffold scaffold(job);
    AddModule(scaffold, "teacher", teacher);
    const auto train = scaffold.AddTrainOp("train", [&] {
      for (const auto& tensor : {teacher.weight, teacher.flags, teacher.count})
        tensor.detach().add_(1);
    });
    ASSERT_OK(Train(scaffold, train, {.last_step = last_step}));
  }
  Teacher loaded(0);
  ASSERT_OK(LoadWeights(loaded, run_dir.path(), {.source_prefix = "teacher/"}));
  EXPECT_TRUE(loaded.Equals(Teacher(5)));
}

}  // namespace
}  // namespace convoy::test

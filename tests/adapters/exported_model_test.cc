// ExportedModel, on the export of python/tests/small_model.py.
#include "convoy/torch/exported_model.h"

#include <ATen/Functions.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/version.h>

#include <map>

#include "adapters/torch/gate/tensor_gate.h"
#include "adapters/torch/tensor_spec.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/torch/modules.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test::exported {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::ThrowsMessage;
using Tensors = std::map<std::string, at::Tensor>;
using enum absl::StatusCode;

constexpr bool kCanLoad = TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 210;

std::filesystem::path InFixture(const char* name) {
  return std::filesystem::path(CONVOY_SMALL_MODEL) / name;
}
ExportedModel LoadSmall() { return ExportedModel::Load(InFixture("model.pt2")).value(); }

Tensors ReadAll(const std::filesystem::path& path) {
  const auto source = OpenTensorSource(path).value();
  Tensors tensors;
  for (const auto& [name, spec] : source->contents().tensors) {
    tensors[name] = at::empty(spec.shape, OptionsFor(name, spec));
    ThrowIfFailed(source->Read(name, ViewOf(tensors[name]).bytes()));
  }
  return tensors;
}

Tensors StateDict(const ExportedModel& model) {
  Tensors tensors(model.tensors().parameters.begin(), model.tensors().parameters.end());
  tensors.insert(model.tensors().buffers.begin(), model.tensors().buffers.end());
  return tensors;
}

// Dropout spares the rows below 8.
std::vector<at::Tensor> Rows(int64_t first, int64_t count) {
  const Tensors data = ReadAll(InFixture("train.safetensors"));
  return {data.at("ids").narrow(0, first, count), data.at("labels").narrow(0, first, count)};
}

MATCHER_P(IsCloseTo, other, "") { return arg.defined() && at::allclose(arg, other, 1e-4, 1e-5); }

auto ThrowsWith(const char* text) { return ThrowsMessage<std::exception>(HasSubstr(text)); }

// Trains a fresh copy of the model. `learn` makes each step's gradients, and returns its loss.
template <typename Learn>
Tensors Trained(Job& job, const DataParallelOptions& parallel, const TrainingOptions& options,
                const Learn& learn) {
  const ExportedModel model = LoadSmall();
  torch::optim::AdamW adamw(model.parameters(), torch::optim::AdamWOptions(0.01).eps(1e-3));
  Scaffold scaffold(job);
  auto replica = DataParallel::Create(scaffold, model, adamw, parallel).value();
  const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
    at::Tensor loss = learn(model, replica, step);
    replica.Update(step);
    return loss;
  });
  ThrowIfFailed(Train(scaffold, train, options));
  return StateDict(model);
}

auto LearnRows(int64_t first, int64_t count) {
  return [batch = Rows(first, count)](const ExportedModel& model, DataParallel&, Step& step) {
    at::Tensor loss = model.Forward(step, batch).loss;
    loss.backward();
    return loss;
  };
}

TEST(OldLibtorchTest, SaysWhatAnExportedModelNeeds) {
  if (kCanLoad) GTEST_SKIP() << "This libtorch can load exported models.";
  EXPECT_THAT(ExportedModel::Load("m.pt2"), FailsWith(kUnimplemented, "libtorch 2.10 or later"));
}

class ExportedModelTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!kCanLoad) GTEST_SKIP() << "Exported models need libtorch 2.10 or later.";
    if (!exists(InFixture("model.pt2"))) GTEST_SKIP() << "CTest has not exported the small model.";
  }

  Job job_ = MakeSoloJob();
  TempDirectory here_;
};

TEST_F(ExportedModelTest, HasTheTensorsOfTheStateDict) {
  const ExportedModel model = LoadSmall();
  const Tensors state = StateDict(model);
  EXPECT_THAT(state, ElementsAre(Key("embedding.weight"), Key("frozen"), Key("head.bias"),
                                 Key("head.weight"), Key("norm.bias"),
                                 Key("norm.num_batches_tracked"), Key("norm.running_mean"),
                                 Key("norm.running_var"), Key("norm.weight"), Key("unused")));
  EXPECT_TRUE(state.at("head.weight").is_same(state.at("embedding.weight")));
  EXPECT_FALSE(state.at("frozen").requires_grad());
  EXPECT_EQ(model.parameters().size(), 5U);
  EXPECT_THAT(ExportedModel::DeviceTypeOf(InFixture("model.pt2")), IsOkAndHolds(c10::kCPU));
}

TEST_F(ExportedModelTest, ComputesWhatEagerPyTorchDoesForOtherSizesThanTheExample) {
  const Tensors all = ReadAll(InFixture("expected.safetensors"));
  for (const int64_t rows : {1, 5}) {
    const auto expected = [&](const std::string& name) {
      return IsCloseTo(all.at(std::to_string(rows) + "/" + name));
    };
    const ExportedModel model = LoadSmall();
    const std::vector<at::Tensor> batch = Rows(0, rows);
    EXPECT_THAT(model.Evaluate(batch).loss, expected("evaluation"));

    Step step(job_, 1);
    const ExportedModel::Outputs outputs = model.Forward(step, batch);
    outputs.loss.backward();
    EXPECT_THAT(outputs.loss, expected("loss"));
    EXPECT_THAT(outputs.extras, ElementsAre(::testing::Pair("spread", expected("spread"))));
    EXPECT_EQ(step.samples(), batch[1].ne(-100).sum().item<double>());
    const Tensors state = StateDict(model);
    for (const char* name : {"embedding.weight", "norm.weight", "norm.bias", "head.bias"}) {
      EXPECT_THAT(state.at(name).grad(), expected(name)) << name;
    }
    EXPECT_FALSE(state.at("unused").grad().defined());
    EXPECT_THAT(state.at("norm.running_var"), expected("norm.running_var"));
    EXPECT_EQ(state.at("norm.num_batches_tracked").item<int64_t>(), 1);
  }
}

TEST_F(ExportedModelTest, ItTakesFarMoreRowsThanTheExample) {
  std::vector<at::Tensor> batch = Rows(0, 5);
  for (at::Tensor& input : batch) input = input.repeat({200, 1});  // Its sums have 6,000 terms.
  const Tensors expected = ReadAll(InFixture("expected.safetensors"));
  const ExportedModel model = LoadSmall();
  EXPECT_EQ(model.max_rows(), std::nullopt);
  EXPECT_THAT(model.Evaluate(batch).loss, IsCloseTo(expected.at("5/evaluation")));
  model.Forward(batch).loss.backward();
  for (const std::string name : {"embedding.weight", "norm.weight", "head.bias"}) {
    EXPECT_THAT(StateDict(model).at(name).grad(), IsCloseTo(expected.at("5/" + name))) << name;
  }
}

TEST_F(ExportedModelTest, AModelThatNeedsTwoRowsEvaluatesOneButDoesNotTrainOnIt) {
  const ExportedModel picky = ExportedModel::Load(InFixture("picky.pt2")).value();
  const ExportedModel::Outputs expected = LoadSmall().Evaluate(Rows(0, 1));
  const ExportedModel::Outputs outputs = picky.Evaluate(Rows(0, 1));
  EXPECT_THAT(outputs.loss, IsCloseTo(expected.loss));
  EXPECT_EQ(outputs.samples, expected.samples);
  EXPECT_THAT([&] { picky.Forward(Rows(0, 1)); }, ThrowsWith("needs at least 2"));
  EXPECT_THAT([&] { picky.Forward(Rows(0, 33)); }, ThrowsWith("at most 32. Export it with"));
}

TEST_F(ExportedModelTest, GradientsFollowAFactorOnTheLossAndAreHandedOutOnce) {
  const ExportedModel model = LoadSmall();
  const at::Tensor loss = model.Forward(Rows(0, 5)).loss;
  (loss / 4).backward();
  EXPECT_THAT(StateDict(model).at("head.bias").grad(),
              IsCloseTo(ReadAll(InFixture("expected.safetensors")).at("5/head.bias") / 4));
  EXPECT_THAT([&] { loss.backward(); }, ThrowsWith("one backward pass"));
}

TEST_F(ExportedModelTest, DropoutFollowsTheDefaultGeneratorAndSparesEvaluations) {
  const ExportedModel model = LoadSmall();
  const auto loss = [&] { return model.Forward(Rows(8, 9)).loss.item<float>(); };
  at::manual_seed(1);
  const float first = loss();
  EXPECT_NE(loss(), first);
  at::manual_seed(1);
  EXPECT_EQ(loss(), first);
  EXPECT_TRUE(model.Evaluate(Rows(8, 9)).loss.equal(model.Evaluate(Rows(8, 9)).loss));
}

TEST_F(ExportedModelTest, AResumeIsExactAndCheckpointsDescribeTheModel) {
  const auto train = [&](const char* run, int64_t steps) {
    at::manual_seed(1);
    return Trained(job_, {}, {.run_dir = here_ / run, .last_step = steps}, LearnRows(8, 9));
  };
  const Tensors straight = train("straight", 5);
  train("resumed", 2);
  for (const auto& [name, tensor] : train("resumed", 5)) {
    EXPECT_TRUE(tensor.equal(straight.at(name))) << name;
  }
  EXPECT_TRUE(straight.at("unused").eq(1).all().item<bool>());  // Not even decayed.

  const auto saved = OpenTensorSource(here_ / "resumed").value();
  const auto text = [&](const std::string& name) {
    std::string read(saved->contents().tensors.at(name).bytes(), ' ');
    EXPECT_OK(saved->Read(name, std::as_writable_bytes(std::span(read))));
    return read;
  };
  EXPECT_EQ(text("optional/model_tied"), R"([["embedding.weight","head.weight"]])");
  EXPECT_THAT(text("optional/model_config"), HasSubstr(R"("architectures": ["SmallModel"])"));
}

TEST_F(ExportedModelTest, ShardedRanksWithAnEmptyShareMatchOneRank) {
  const Tensors alone = Trained(job_, {}, {.last_step = 3}, LearnRows(0, 5));
  ExpectOnRanks(2, [&](Job& job) {
    const Tensors shared = Trained(job, {.shard_optimizer = true, .overlap_gather = true},
                                   {.last_step = 3}, LearnRows(0, job.is_chief() ? 5 : 0));
    for (const auto& [name, tensor] : alone)
      EXPECT_THAT(shared.at(name), IsCloseTo(tensor)) << name;
  });
}

TEST_F(ExportedModelTest, MicroBatchesAreWeighedByTheirTokensAsRanksAre) {
  const auto in_two = [](const ExportedModel& model, DataParallel& replica, Step& step) {
    replica.Accumulate(model.Forward(step, Rows(0, 1)).loss / 2);
    at::Tensor loss = model.Forward(step, Rows(1, 6)).loss;
    (loss / 2).backward();
    return loss;
  };
  const Tensors alone = Trained(job_, {}, {.last_step = 3}, in_two);
  ExpectOnRanks(2, [&](Job& job) {
    const Tensors shared =
        Trained(job, {}, {.last_step = 3}, job.is_chief() ? LearnRows(0, 1) : LearnRows(1, 6));
    EXPECT_THAT(shared.at("head.weight"), IsCloseTo(alone.at("head.weight")));
  });
}

TEST_F(ExportedModelTest, ABatchWithoutTokensCountsAsEmpty) {
  std::vector<at::Tensor> batch = Rows(0, 2);
  batch[1].fill_(-100);
  const ExportedModel::Outputs outputs = LoadSmall().Forward(batch);
  EXPECT_EQ(outputs.samples, 0);
  EXPECT_EQ(outputs.loss.item<float>(), 0);
}

TEST_F(ExportedModelTest, TheGuardStopsARunWhoseLossIsNotFinite) {
  const auto learn = [](const ExportedModel& model, DataParallel& replica, Step& step) {
    if (step.number() == 2) StateDict(model).at("frozen").fill_(NAN);
    return LearnRows(0, 5)(model, replica, step);
  };
  EXPECT_THAT([&] { Trained(job_, {}, {.last_step = 3}, learn); }, ThrowsWith("step 2"));
}

TEST_F(ExportedModelTest, AnEvaluationScoresTheAverageThatSaveWeightsWrites) {
  const ExportedModel model = LoadSmall();
  torch::optim::SGD sgd(model.parameters(), 0.1);
  Scaffold scaffold(job_);
  auto replica = DataParallel::Create(scaffold, model, sgd, {.average_decay = 0.9}).value();
  const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
    LearnRows(0, 5)(model, replica, step);
    replica.Update(step);
  });
  ASSERT_OK(Train(scaffold, train, {.last_step = 3}));
  const auto loss_of = [](const ExportedModel& scored) {
    return scored.Evaluate(Rows(8, 9)).loss.item<double>();
  };
  const auto score = [&](EvaluationBatch& batch) { batch.Log("loss", loss_of(model)); };
  const double averaged = Evaluate(scaffold, {.size = 1, .function = score}).value().at("loss");
  EXPECT_NE(averaged, loss_of(model));

  ASSERT_OK(SaveWeights(model.tensors(), here_ / "weights"));
  const ExportedModel other = LoadSmall();
  ASSERT_OK(LoadWeights(other.tensors(), here_ / "weights"));
  EXPECT_EQ(loss_of(other), averaged);
}

TEST_F(ExportedModelTest, ItWaitsForWeightsThatAreOnTheirWayButNotForASave) {
  const ExportedModel model = LoadSmall();
  const std::vector weights = {StateDict(model).at("frozen")};
  const TensorGate arriving(weights, TensorGate::Stops::kAnyUse, [] {});
  const TensorGate saving(weights, TensorGate::Stops::kWrites, [] {});
  model.Forward(Rows(0, 2));
  EXPECT_FALSE(arriving.is_closed());
  EXPECT_TRUE(saving.is_closed());
}

TEST_F(ExportedModelTest, WhatTheCompiledCodeCannotTakeIsRefusedBeforeItRuns) {
  const ExportedModel model = LoadSmall();
  const at::Tensor ids = Rows(0, 3)[0];
  const auto refused = [](const char* text) { return FailsWith(kInvalidArgument, text); };
  EXPECT_THAT(model.CheckInputs({ids}), refused("takes 'ids', 'labels'"));
  EXPECT_THAT(model.CheckInputs({ids, ids.to(at::kInt)}), refused("takes Long[rows, 6]"));
  EXPECT_THAT(model.CheckInputs({ids.t(), ids}), refused("'ids' is Long[6, 3]"));
  EXPECT_THAT(model.CheckInputs({ids, ids.slice(0, 1)}), refused("'labels' has 2 rows"));
  const at::Tensor bad = ids.clone();
  bad[2][1] = -100;
  EXPECT_OK(model.CheckInputs({ids, bad}));
  EXPECT_THAT([&] { model.Forward({bad, ids}); },
              ThrowsWith("Row 2 of the input 'ids' holds -100"));
  bad[2][1] = 16;
  EXPECT_THAT([&] { model.Evaluate({ids, bad}); }, ThrowsWith("from 0 to 15, or -100"));

  const at::Tensor frozen = StateDict(model).at("frozen").requires_grad_();
  EXPECT_THAT([&] { model.Forward({ids, ids}); }, ThrowsWith("'frozen' was frozen"));
  frozen.set_data(at::zeros({2}));
  EXPECT_THAT([&] { model.Forward({ids, ids}); }, ThrowsWith("'frozen' has another dtype, shape"));
}

TEST_F(ExportedModelTest, AFileForSomewhereElseIsRefusedWithTheRemedy) {
  const auto refusal = [](const char* name) { return ExportedModel::Load(InFixture(name)); };
  const auto says = [](const char* text) { return FailsWith(kFailedPrecondition, text); };
  EXPECT_THAT(refusal("other_format.pt2"), says("reads up to 1. Upgrade"));
  EXPECT_THAT(refusal("other_torch.pt2"), says("Export the model again with PyTorch 2."));
  EXPECT_THAT(refusal("other_device.pt2"), says("Train on cuda, or move the model to cpu"));
  EXPECT_THAT(refusal("other_processor.pt2"), says("avx1024, which this one lacks. Export"));
}

TEST_F(ExportedModelTest, ADamagedFileIsRefused) {
  const std::string whole = ReadFile(InFixture("model.pt2"));
  const auto load = [&](const std::string& bytes) {
    WriteFile(here_ / "m.pt2", bytes);
    return ExportedModel::Load(here_ / "m.pt2");
  };
  const at::Tensor weight = StateDict(LoadSmall()).at("frozen");
  const std::string values(static_cast<const char*>(weight.data_ptr()), weight.nbytes());
  for (const std::string& part : {values, std::string("\177ELF"), std::string("min_rows")}) {
    std::string bytes = whole;
    bytes.at(bytes.find(part)) ^= 1;
    EXPECT_THAT(load(bytes), FailsWith(kDataLoss, "does not match its checksum"));
  }
  EXPECT_THAT(load(whole.substr(0, whole.size() / 2)), FailsWith(kInvalidArgument, "cut short"));
  EXPECT_THAT(load(""), FailsWith(kInvalidArgument, "m.pt2"));
  EXPECT_THAT(ExportedModel::Load(here_ / "none.pt2"), FailsWith(kNotFound, "none.pt2"));
}

}  // namespace
}  // namespace convoy::test::exported

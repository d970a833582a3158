// The state of step 0: the chief's, and taken from other people's weights.
#include <algorithm>
#include <map>

#include "convoy/session_manager/warm_start.h"
#include "gtest/gtest.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/internal/initial_state.h"
#include "tests/session_manager/saver_fixture.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using Code = absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;

TEST(InitialStateTest, RanksGetTheChiefsReplicatedTensorsAndKeepTheirOwnOthers) {
  ExpectOnRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    Model& model = Model::AddTo(scaffold);
    model.GoTo(10 + job.rank());
    ModelValues expected = model.values;
    expected.step = 10;
    expected.layers = model.ValuesAt(10).layers;
    const auto initial = InitialState::Share(scaffold.job(), scaffold.contents().saved).value();
    EXPECT_TRUE(model.values == expected);

    model.GoTo(99);
    EXPECT_OK(initial->Restore());
    EXPECT_TRUE(model.values == expected);
  });
}

TEST(InitialStateTest, RanksWhoseModelsDifferAreRefusedWithTheTensorsName) {
  ExpectOnRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    Model::AddTo(scaffold, job.rank() == 2 ? 5 : 4);
    EXPECT_THAT(InitialState::Share(scaffold.job(), scaffold.contents().saved).status(),
                FailsWith(Code::kFailedPrecondition,
                          "'model/layer0' is F32[4] on rank 0 and F32[5] on rank 2"));
  });
}

TEST(InitialStateTest, AStateThatCouldNotResumeIsRefusedAtTheStart) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  const int32_t count = 0;
  AddLambdaState(scaffold, "hook",
                 LambdaState([&](StateWriter& writer) { writer.Write("count", count); }));
  EXPECT_THAT(InitialState::Share(scaffold.job(), scaffold.contents().saved).status(),
              FailsWith(Code::kFailedPrecondition, "extra: 'hook/count' I32[]"));
}

class SourceInMemory final : public TensorSource {
 public:
  explicit SourceInMemory(std::map<std::string, std::vector<float>> tensors)
      : tensors_(std::move(tensors)), contents_{.path = "weights"} {
    for (const auto& [name, values] : tensors_) {
      contents_.tensors[name] = ConstTensorView(values).spec();
    }
  }

  const Contents& contents() const override { return contents_; }
  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    if (name == "damaged") return absl::DataLossError("bad checksum");
    std::ranges::copy(ConstTensorView(tensors_.at(name)).bytes(), out.begin());
    return absl::OkStatus();
  }
  absl::Status Verify() override { return absl::OkStatus(); }

 private:
  std::map<std::string, std::vector<float>> tensors_;
  Contents contents_;
};

class WarmStartTest : public ::testing::Test {
 protected:
  Job job_ = MakeSoloJob();
  Scaffold scaffold_{job_};
  Model& model_ = Model::AddTo(scaffold_, 2);
};

TEST_F(WarmStartTest, LoadsByMappedNamesAndReportsWhatWasMissingAndUnused) {
  SourceInMemory source({{"net.layer0", {7, 8}}, {"net.layer1", {9, 9}}, {"head", {1}}});
  const auto rename = [](const std::string& name) -> std::optional<std::string> {
    if (name == "layer1" || !name.starts_with("layer")) return std::nullopt;
    return "net." + name;
  };
  EXPECT_THAT(
      WarmStart(scaffold_, source, {.into = "model/", .source_name = rename}),
      AllOf(FailsWith(Code::kFailedPrecondition, "missing: 'net.layer2', for 'model/layer2'"),
            FailsWith(Code::kFailedPrecondition, "unused: head")));
  EXPECT_TRUE(model_.IsAt(0));
  const auto report =
      WarmStart(scaffold_, source, {.into = "model/", .source_name = rename, .allow_missing = true})
          .value();
  EXPECT_THAT(report.loaded, ElementsAre("model/layer0"));
  EXPECT_THAT(report.missing, ElementsAre("model/layer2", "model/layer3"));
  EXPECT_THAT(report.unused, ElementsAre("head", "net.layer1"));
  ModelValues expected = model_.ValuesAt(0);
  expected.layers[0] = {7, 8};
  EXPECT_TRUE(model_.values == expected);
}

TEST_F(WarmStartTest, FloatsOfAnotherWidthAreConvertedAndIntegersAreNot) {
  std::vector<uint16_t> brain(2);
  std::vector<uint16_t> half(2);
  std::vector<double> wide(2);
  scaffold_.AddVariable("brain", {brain.data(), {DType::kBF16, {2}}});
  scaffold_.AddVariable("half", {half.data(), {DType::kF16, {2}}});
  scaffold_.AddVariable("wide", wide);
  const std::vector<float> values = {-1.5, 1 + 0x3p-8};
  SourceInMemory source({{"brain", values}, {"half", values}, {"wide", values}});
  ASSERT_OK(WarmStart(scaffold_, source, {.skip = {"model/"}}));
  EXPECT_THAT(brain, ElementsAre(0xbfc0, 0x3f82));  // A tie goes to the even neighbour.
  EXPECT_THAT(half, ElementsAre(0xbe00, 0x3c0c));
  EXPECT_THAT(wide, ElementsAre(-1.5, 1 + 0x3p-8));

  std::vector<int32_t> counts(2);
  scaffold_.AddVariable("counts", counts);
  SourceInMemory floats({{"counts", values}});
  EXPECT_THAT(WarmStart(scaffold_, floats),
              FailsWith(Code::kFailedPrecondition, "'counts' is I32[2], and 'counts' is F32[2]"));
}

TEST_F(WarmStartTest, AConversionAdaptsOtherDtypes) {
  SourceInMemory source({{"step", {41}}});
  const auto to_integer = [](const std::string& /*name*/, const ConstTensorView& from,
                             const TensorView& to) {
    *reinterpret_cast<int64_t*>(to.data()) =
        static_cast<int64_t>(*reinterpret_cast<const float*>(from.data()));
    return absl::OkStatus();
  };
  EXPECT_OK(WarmStart(scaffold_, source,
                      {.into = "model/", .allow_missing = true, .convert = to_integer}));
  EXPECT_EQ(model_.values.step, 41);
}

TEST_F(WarmStartTest, ASourceThatDoesNotFitOrIsDamagedChangesNothing) {
  SourceInMemory source({{"layer0", {7, 8}}, {"layer1", {1}}, {"damaged", {0, 0}}});
  EXPECT_THAT(WarmStart(scaffold_, source),
              AllOf(FailsWith(Code::kFailedPrecondition, "no name matches"),
                    FailsWith(Code::kFailedPrecondition, "unused: layer0")));
  EXPECT_THAT(
      WarmStart(scaffold_, source, {.into = "model/"}),
      FailsWith(Code::kFailedPrecondition, "'model/layer1' is F32[2], and 'layer1' is F32[1]"));
  const auto rename = [](const std::string& name) { return name == "layer1" ? "damaged" : name; };
  EXPECT_THAT(WarmStart(scaffold_, source,
                        {.into = "model/", .source_name = rename, .allow_missing = true}),
              FailsWith(Code::kDataLoss, "Cannot start from weights: bad checksum"));
  EXPECT_TRUE(model_.IsAt(0));
}

TEST(WarmStartOnRanksTest, TheChiefAloneLoadsAndEveryRankEndsUpWithTheWeights) {
  ExpectOnRanks(2, [](Job& job) {
    Scaffold scaffold(job);
    Model& model = Model::AddTo(scaffold, 2);
    if (job.is_chief()) {
      SourceInMemory sharded({{"model/moments", {1}}});
      EXPECT_THAT(WarmStart(scaffold, sharded),
                  FailsWith(Code::kFailedPrecondition, "'model/moments' is sharded"));
      SourceInMemory source({{"model/layer2", {7, 8}}});
      EXPECT_OK(WarmStart(scaffold, source, {.allow_missing = true}));
    }
    EXPECT_OK(InitialState::Share(scaffold.job(), scaffold.contents().saved).status());
    EXPECT_THAT(model.values.layers[2], ElementsAre(7, 8));
  });
}

}  // namespace
}  // namespace convoy::test

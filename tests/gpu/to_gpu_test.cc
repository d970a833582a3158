// Pipelines that deliver their batches on the stand-in's GPUs, which abort the test at any race.
#include "convoy/input/to_gpu.h"

#include <cstring>
#include <numeric>
#include <optional>
#include <set>

#include "convoy/monitored/coordinated_session.h"
#include "tests/gpu/stand_in_fixture.h"

namespace convoy::test {
namespace {

class ToGpuTest : public StandInFixture {
 protected:
  static constexpr int64_t kSteps = 60;
  static constexpr int64_t kBatch = 3;

  // Returns an array of an odd size, and then the indices.
  static auto Load(std::span<const Indices::Sample> samples) {
    std::vector<int64_t> indices;
    for (const Indices::Sample& sample : samples) indices.push_back(sample.index);
    return std::pair(std::vector<uint8_t>(5, 7), indices);
  }

  static Pipeline<GpuBatch> AddInput(Scaffold& scaffold, CUstream_st* stream) {
    return AddPipeline(scaffold, Indices{kSteps * kBatch},
                       {.global_batch = kBatch, .shuffle = false},
                       ToGpu(scaffold.job(), stream, Load))
        .value();
  }

  // Runs steps whose kernels collect the indices, checks those, and returns the batches' addresses.
  static std::set<const void*> Train(Job& job, const Stream& stream,
                                     const std::function<void(int64_t step)>& before_step) {
    std::vector<int64_t> expected(kSteps * kBatch);
    const GpuVector<int64_t> seen(stream, expected);
    std::set<const void*> addresses;
    Scaffold scaffold(job);
    const auto collect = [&](Step& step, const GpuBatch& batch) {
      EXPECT_EQ(batch[1].spec(), (TensorSpec{DType::kI64, {kBatch}}));
      EXPECT_EQ(batch[1].gpu(), stream.place());
      EXPECT_EQ(batch[1].data() - batch[0].data(), 256);
      const std::span from = batch[1].bytes();
      int64_t* to = seen.data() + ((step.number() - 1) * kBatch);
      addresses.insert(from.data());
      stand_in::Launch(stream.get(), "collect",
                       {{from.data(), from.size(), false}, {to, from.size(), true}},
                       [=] { std::memcpy(to, from.data(), from.size()); });
    };
    const auto train =
        scaffold.AddTrainOp("train", collect, AddInput(scaffold, stream.get()).batch());
    const auto session = CoordinatedSession::Create(scaffold).value();
    for (int64_t step = 0; step < kSteps; ++step) {
      before_step(step);
      ThrowIfFailed(session->Run(train).status());
    }
    ThrowIfFailed(session->Close());
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(seen.Read(), expected);
    return addresses;
  }
};

TEST_F(ToGpuTest, StepsGoOnWhileTheGpuStandsStillAndGetTheRightBatches) {
  const auto body = [](Job& job, const Stream& stream) {
    std::optional<stand_in::Hold> hold;
    Train(job, stream, [&](int64_t step) {
      if (step == 10) hold.emplace();
      if (step == 30) hold.reset();
    });
    return absl::OkStatus();
  };
  EXPECT_THAT(OnGpus(1, body), AllEndWith(IsOk()));
}

TEST_F(ToGpuTest, BuffersAreUsedAgainWhenTheGpuKeepsUp) {
  const auto body = [](Job& job, const Stream& stream) {
    const auto wait = [&](int64_t /*step*/) { Check(cudaStreamSynchronize(stream.get())); };
    // Four batches wait, two are being made, one is in use, and one has just been.
    EXPECT_LE(Train(job, stream, wait).size(), 8U);
    return absl::OkStatus();
  };
  EXPECT_THAT(OnGpus(1, body), AllEndWith(IsOk()));
}

TEST_F(ToGpuTest, OnTheCpuTheArraysAreInHostMemoryAndAMapsErrorFailsItsStep) {
  const auto body = [](Job& job) {
    ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCpu));
    Scaffold scaffold(job);
    const auto load =
        [](std::span<const Indices::Sample> samples) -> absl::StatusOr<std::vector<int64_t>> {
      if (samples[0].index == 2) return absl::DataLossError("no such sample");
      return Load(samples).second;
    };
    const auto input = AddPipeline(scaffold, Indices{4}, {.global_batch = 1, .shuffle = false},
                                   ToGpu(job, nullptr, load));
    const auto read = [](Step& /*step*/, const GpuBatch& batch) {
      EXPECT_EQ(batch[0].gpu(), std::nullopt);
      int64_t index = -1;
      std::memcpy(&index, batch[0].data(), sizeof(index));
      return index;
    };
    const auto train = scaffold.AddTrainOp("train", read, input.value().batch());
    const auto session = CoordinatedSession::Create(scaffold).value();
    EXPECT_THAT(session->Run(train), IsOkAndHolds(0));
    EXPECT_THAT(session->Run(train), IsOkAndHolds(1));
    session->Run(train).IgnoreError();
    return session->Close();
  };
  EXPECT_THAT(RunRanks(1, body),
              AllEndWith(FailsWith(absl::StatusCode::kDataLoss, "no such sample")));
}

}  // namespace
}  // namespace convoy::test

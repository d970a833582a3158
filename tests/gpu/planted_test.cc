// Shows that the stand-in can fail: it passes each piece of code as it should be, and catches the
// same with a fault planted in it.
#include <nccl.h>

#include "tests/gpu/stand_in_fixture.h"

namespace convoy::test {
namespace {

using Floats = std::vector<float>;
using ::testing::HasSubstr;

class PlantedTest : public StandInFixture {
 protected:
  static void ExpectCaught(const std::string& violation,
                           const std::function<void(bool planted)>& code) {
    const stand_in::ViolationCatcher catcher;
    code(false);
    EXPECT_EQ(stand_in::ViolationCatcher::Caught(), "");
    code(true);
    EXPECT_THAT(stand_in::ViolationCatcher::Caught(), HasSubstr(violation));
  }

  static void ExpectCaughtOnTwoRanks(
      const std::string& violation,
      const std::function<absl::Status(Job&, const Stream&, bool planted)>& code) {
    ExpectCaught(violation, [&](bool planted) {
      EXPECT_THAT(OnGpus(2, [&](Job& job, const Stream& s) { return code(job, s, planted); }),
                  AllEndWith(IsOk()));
    });
  }

  static void AwaitReady(ncclComm_t nccl) {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) {
      ASSERT_EQ(ncclCommGetAsyncError(nccl, &state), ncclSuccess);
    }
  }

  static ncclComm_t StartAlone() {
    ncclUniqueId id;
    EXPECT_EQ(ncclGetUniqueId(&id), ncclSuccess);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t nccl = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&nccl, 1, id, 0, &config), ncclInProgress);
    AwaitReady(nccl);
    return nccl;
  }
};

TEST_F(PlantedTest, AMissingEventWait) {
  ExpectCaughtOnTwoRanks("race: nothing orders NCCL's kernel after a copy to the GPU",
                         [](Job& job, const Stream& producer, bool planted) {
                           const Stream idle;
                           const GpuVector values(producer, Floats(8, 1));
                           const TensorView view(values.data(), values.view().spec(),
                                                 planted ? idle.place() : producer.place());
                           return job.communicator().AllReduce(view).Wait();
                         });
}

TEST_F(PlantedTest, ABufferReusedTooEarly) {
  ExpectCaughtOnTwoRanks("race", [](Job& job, const Stream& stream, bool planted) {
    const GpuVector values(stream, Floats(8, 1));
    Work work = job.communicator().AllReduce(values.view());
    if (!planted) ThrowIfFailed(work.Wait());
    values.Write(Floats(8, 2));
    return work.Wait();
  });
}

TEST_F(PlantedTest, AnOrderThatDependsOnTheRank) {
  ExpectCaughtOnTwoRanks("mismatch", [](Job& job, const Stream& stream, bool planted) {
    const GpuVector values(stream, Floats(8, 1));
    const auto calls = [&](ncclComm_t nccl, cudaStream_t own) {
      std::array<std::span<float>, 2> parts = {{{values.data(), 3}, {values.data() + 3, 5}}};
      if (planted && job.rank() == 1) std::ranges::reverse(parts);
      for (const std::span<float> part : parts) {
        ncclAllReduce(part.data(), part.data(), part.size(), ncclFloat, ncclSum, nccl, own);
      }
      return absl::OkStatus();
    };
    return job.communicator().CallNccl("two sums", stream.place(), calls).Wait();
  });
}

TEST_F(PlantedTest, AWrongDevice) {
  ExpectCaughtOnTwoRanks("wrong device", [](Job& job, const Stream& stream, bool planted) {
    // As in a program that forgets to ask which GPU is the rank's.
    Check(cudaSetDevice(planted ? 3 : stream.place().device));
    void* memory = nullptr;
    Check(cudaMalloc(&memory, 8));
    return job.communicator().AllReduce({memory, {DType::kU8, {8}}, stream.place()}).Wait();
  });
}

TEST_F(PlantedTest, AnIgnoredInProgress) {
  ExpectCaught("in progress", [](bool planted) {
    ncclComm_t nccl = StartAlone();
    const Stream stream;
    const GpuVector values(stream, Floats(8, 1));
    for (int i = 0; i < 2; ++i) {
      ncclAllReduce(values.data(), values.data(), 8, ncclFloat, ncclSum, nccl, stream.get());
      if (!planted) AwaitReady(nccl);
    }
    ncclCommAbort(nccl);
  });
}

TEST_F(PlantedTest, AUseAfterAbort) {
  ExpectCaught("use after the end", [](bool planted) {
    ncclComm_t nccl = StartAlone();
    ncclCommAbort(nccl);
    ncclResult_t state = ncclSuccess;
    if (planted) ncclCommGetAsyncError(nccl, &state);
  });
}

TEST_F(PlantedTest, AHostThatReadsACopyTooEarlyGetsTheOldBytes) {
  const Stream stream;
  const GpuVector values(stream, Floats{7});
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, sizeof(float), 0));
  float& pinned = *static_cast<float*>(memory) = 0;
  {
    const stand_in::Hold hold;
    Check(cudaMemcpyAsync(&pinned, values.data(), sizeof(float), cudaMemcpyDefault, stream.get()));
    EXPECT_EQ(pinned, 0);
  }
  Check(cudaStreamSynchronize(stream.get()));
  EXPECT_EQ(pinned, 7);
}

TEST_F(PlantedTest, AHostThatTouchesDeviceMemoryDies) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  void* memory = nullptr;
  Check(cudaMalloc(&memory, 8));
  const auto touch = [&] {
    std::filesystem::remove(folder_.path());  // That of the process that is about to die.
    *static_cast<volatile char*>(memory) = 1;
  };
  EXPECT_DEATH(touch(), "");
}

}  // namespace
}  // namespace convoy::test

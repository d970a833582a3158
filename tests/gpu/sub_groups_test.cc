// Sub-groups on the stand-in's GPUs, each with an NCCL communicator of its own.
#include <nccl.h>

#include <latch>
#include <optional>

#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_transport.h"
#include "job/internal/job_services.h"
#include "tests/gpu/stand_in_fixture.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

class GpuSubGroupsTest : public StandInFixture {
 protected:
  static float SumOfRanks(Communicator& group, const Job& job, const Stream& stream) {
    const GpuVector<float> values(stream, std::vector<float>(100, static_cast<float>(job.rank())));
    ThrowIfFailed(group.AllReduce(values.view()).Wait());
    return values.Read().back();
  }
};

TEST_F(GpuSubGroupsTest, CollectivesOfSeveralGroupsAreLaunchedInOneOrder) {
  const auto results = RunRanks(4, [](Job& job) {
    // One is made before the job has GPUs, and one after.
    Communicator row = job.communicator().Split(job.rank() / 2).value();
    ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
    Communicator column = job.communicator().Split(job.rank() % 2, -job.rank()).value();
    EXPECT_EQ(row.transport(), "NCCL and shared memory");

    const Stream stream;
    const std::vector<float> own(100, static_cast<float>(job.rank()));
    const std::array values = {GpuVector(stream, own), GpuVector(stream, own),
                               GpuVector(stream, own), GpuVector(stream, own)};
    // The lists go through the buffer that the groups share.
    const std::array in_row = {values[0].view(0, 30), values[0].view(30, 70)};
    const std::array in_column = {values[1].view(0, 30), values[1].view(30, 70)};
    std::array works = {row.AllReduce(in_row), column.AllReduce(in_column),
                        job.communicator().AllReduce(values[2].view()),
                        column.Broadcast(values[3].view())};
    for (int i = 0; i < 4; ++i) ThrowIfFailed(works.at((i + job.rank()) % 4).Wait());
    EXPECT_THAT(values[0].Read(), ::testing::Each(job.rank() < 2 ? 1 : 5));
    EXPECT_THAT(values[1].Read(), ::testing::Each(job.rank() % 2 == 0 ? 2 : 4));
    EXPECT_THAT(values[2].Read(), ::testing::Each(6));
    EXPECT_THAT(values[3].Read(), ::testing::Each(2 + (job.rank() % 2)));
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
  const stand_in::NcclCounts counts = stand_in::TakeNcclCounts();
  EXPECT_EQ(counts.destroyed, 3 * 4);
  EXPECT_EQ(counts.aborted, 0);
}

TEST_F(GpuSubGroupsTest, OneThatAllHaveDestroyedIsFreedWhileTheJobGoesOn) {
  int destroyed = 0;
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    std::optional<Communicator> group = job.communicator().Split(0).value();
    EXPECT_EQ(SumOfRanks(*group, job, stream), 1);
    group.reset();
    if (job.is_chief()) {
      EXPECT_TRUE(
          WaitUntil([&] { return (destroyed += stand_in::TakeNcclCounts().destroyed) == 2; }));
    }
    EXPECT_EQ(SumOfRanks(job.communicator(), job, stream), 1);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

TEST_F(GpuSubGroupsTest, OneRankMayDestroyItEarlyAndAnotherAfterTheJob) {
  std::optional<Communicator> survivor;
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    std::optional<Communicator> group = job.communicator().Split(0).value();
    EXPECT_EQ(SumOfRanks(*group, job, stream), 1);
    if (job.is_chief()) survivor = std::move(group);
    group.reset();
    EXPECT_EQ(SumOfRanks(job.communicator(), job, stream), 1);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
  EXPECT_EQ(stand_in::TakeNcclCounts().destroyed, 2 * 2);
}

TEST_F(GpuSubGroupsTest, AStuckKernelIsAbortedAndTheGroupWorksAfterTheRecovery) {
  std::latch launched(3);
  const auto results = OnGpus(3, [&](Job& job, const Stream& stream) {
    Communicator group = job.communicator().Split(job.rank() % 2).value();
    const GpuVector<float> values(stream, std::vector<float>(100));
    if (job.rank() == 2) stand_in::CutNetwork(2, ncclSuccess);
    ThrowIfFailed(group.AllReduce(values.view()).Wait());
    launched.arrive_and_wait();
    const absl::Status error =
        job.rank() == 1 ? absl::UnavailableError("planned") : group.services().gpu()->Await({});
    EXPECT_THAT(job.services().AgreeOnFailure(error),
                FailsWith(absl::StatusCode::kUnavailable, "planned"));
    EXPECT_TRUE(job.services().Recover(absl::Minutes(1)));
    EXPECT_EQ(SumOfRanks(group, job, stream), job.rank() == 1 ? 1 : 2);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
  const stand_in::NcclCounts counts = stand_in::TakeNcclCounts();
  EXPECT_EQ(counts.aborted, 2 * 3);
  EXPECT_EQ(counts.destroyed, 2 * 3);
}

}  // namespace
}  // namespace convoy::test

// Programs that start MPI themselves, and give convoy a communicator.
#include "convoy/session_manager/job.h"
#include "core/internal/failure.h"
#include "tests/launch/launch_test.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

constexpr const char* kEvenTotal = "2 ranks total 200\n";
constexpr const char* kOddTotal = "2 ranks total 400\n";

class OwnMpiTest : public LaunchTest {
 protected:
  ProcessResult RunOnFour(const std::string& arguments) const {
    return RunProcess(Environment() + Command{"CONVOY_RUN_DIR=" + run_dir()} +
                      UnderMpirun(4, Command{CONVOY_OWN_MPI_PROGRAM} + Words(arguments)));
  }
  RunStatus StatusOfHalf(int chief) const {
    return ReadRunStatus(absl::StrCat(run_dir(), "/from-rank-", chief)).value();
  }
};

TEST_F(OwnMpiTest, TwoHalvesTrainSideBySideAndLeaveMpiToTheProgram) {
  const ProcessResult result = RunOnFour("halves");
  ASSERT_EQ(result.exit_code, 0) << result;
  EXPECT_THAT(result.out,
              AllOf(HasSubstr(kEvenTotal), HasSubstr(kOddTotal), HasSubstr("codes 0 0 0 0")));
  EXPECT_EQ(StatusOfHalf(0).state, State::kFinished);
  EXPECT_EQ(StatusOfHalf(1).state, State::kFinished);
}

TEST_F(OwnMpiTest, AnErrorFailsOnlyItsOwnHalf) {
  const ProcessResult result = RunOnFour("halves error");
  EXPECT_THAT(result, ExitsWith(1, "rank 1 on .*, step 5, op 'add': boom"));
  EXPECT_THAT(result.out, AllOf(HasSubstr(kEvenTotal), HasSubstr("codes 0 1 0 1")));
  EXPECT_EQ(StatusOfHalf(0).state, State::kFinished);
  EXPECT_EQ(StatusOfHalf(1).state, State::kFailed);
}

TEST_F(OwnMpiTest, ASignalPreemptsOnlyItsOwnHalfWhichThenResumes) {
  EXPECT_THAT(RunOnFour("halves term").out, HasSubstr("codes 0 75 0 75"));
  const ProcessResult resumed = RunOnFour("halves");
  EXPECT_THAT(resumed, ExitsWith(0, "Resuming from .*/from-rank-1/checkpoints/step-[67]"));
  EXPECT_THAT(resumed.out, HasSubstr(kOddTotal));
}

TEST_F(OwnMpiTest, AHangIsNamedAndEndsTheProgram) {
  const ProcessResult result = RunOnFour("halves hang");
  EXPECT_NE(result.exit_code, 0);
  EXPECT_THAT(result.err, ContainsRegex("rank 1 on .*op 'add'"));
  const RunStatus status = StatusOfHalf(1);
  ASSERT_EQ(status.failures.size(), 1);
  EXPECT_EQ(status.failures[0].verdict.kind, Failure::Kind::kHang);
}

TEST_F(OwnMpiTest, TheLauncherWatchesTheWholeWorldAndRefusesAPart) {
  EXPECT_THAT(RunProcess(Launch("-n 2", Command{CONVOY_OWN_MPI_PROGRAM, "halves"})),
              ExitsWith(2, "Start this program with mpirun or srun"));
  const ProcessResult whole = RunProcess(Launch("-n 2", Command{CONVOY_OWN_MPI_PROGRAM, "whole"}));
  EXPECT_EQ(whole.exit_code, 0) << whole;
  EXPECT_THAT(whole.out, HasSubstr("2 ranks total 100\n"));
  EXPECT_TRUE(HasCheckpoint(100));
}

TEST_F(OwnMpiTest, ANullCommunicatorIsRefused) {
  EXPECT_THAT(RunOnFour("nobody"), ExitsWith(2, "mpi_communicator names no communicator"));
}

TEST(OwnCommunicatorTest, IsRefusedUntilTheProgramHasStartedTheLibrary) {
  EXPECT_THAT(Job::Join({.mpi_communicator = 0}).status(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "Call MPI_Init_thread first"));
}

}  // namespace
}  // namespace convoy::test

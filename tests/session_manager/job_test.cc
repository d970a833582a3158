#include "convoy/session_manager/job.h"

#include <stdexcept>

#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;

TEST(JobTest, AnErrorInterruptsTheOthersAndIsLoggedOnceWithItsRank) {
  const auto results = RunRanks(4, [](Job& job) {
    if (job.rank() == 2) throw std::runtime_error("boom");
    return job.communicator().Barrier().Wait();
  });
  EXPECT_THAT(results, Each(Field(&RankResult::exit_code, 1)));
  EXPECT_THAT(results[3].status, FailsWith(absl::StatusCode::kUnknown, "rank 2 on "));
  EXPECT_THAT(results[0].log, ElementsAre(MatchesRegex("error: rank 2 on .+: boom")));
  for (int rank = 1; rank < 4; ++rank) EXPECT_THAT(results[rank].log, IsEmpty());
}

TEST(JobTest, AnErrorThatEveryRankMeetsNamesNone) {
  const auto results = RunRanks(3, [](Job&) { return absl::InvalidArgumentError("Bad flag."); });
  EXPECT_THAT(results, Each(Field(&RankResult::exit_code, 2)));
  EXPECT_THAT(results[0].log, ElementsAre("error: Bad flag."));
}

TEST(JobTest, RanksThatSucceededEndWithTheFailureOfAnother) {
  const auto results = RunRanks(3, [](Job& job) {
    return job.rank() == 1 ? absl::NotFoundError("No data.") : absl::OkStatus();
  });
  EXPECT_THAT(results, Each(Field(&RankResult::exit_code, 2)));
}

TEST(JobTest, ARankThatLeavesEarlyIsAnErrorAndNoHang) {
  const auto results = RunRanks(2, [](Job& job) {
    float value = 1;
    return job.rank() == 1 ? absl::OkStatus() : job.communicator().AllReduce(value).Wait();
  });
  EXPECT_THAT(results[0].log,
              ElementsAre(AllOf(HasSubstr("rank 0 is in an all-reduce"),
                                HasSubstr("rank 1 is in a barrier for 'the end of the job'"))));
}

}  // namespace
}  // namespace convoy::test

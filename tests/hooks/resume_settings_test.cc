#include "convoy/hooks/monitored_training_session.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

TEST(ResumeSettingsTest, AnotherWireDtypeIsWarnedOf) {
  using ::testing::Contains;
  using ::testing::HasSubstr;
  const TempDirectory run_dir;
  const auto log_of = [&](int64_t last_step, std::optional<DType> wire) {
    const auto body = [&](Job& job) {
      float weight = 1;
      float gradient = 1;
      Scaffold scaffold(job);
      auto optimizer = ShardedOptimizer::Create(scaffold, {{"weight", weight, gradient}},
                                                {.sync = {.wire_dtype = wire}})
                           .value();
      const auto train = scaffold.AddTrainOp("train", [&](Step& step) { optimizer.Update(step); });
      return Train(scaffold, train, {.run_dir = run_dir.path(), .last_step = last_step});
    };
    const RankResult result = RunRanks(1, body).front();
    EXPECT_OK(result.status);
    return result.log;
  };
  log_of(1, std::nullopt);
  EXPECT_THAT(log_of(2, DType::kBF16),
              Contains(HasSubstr("the wire_dtype of 'model' was unset and is BF16")));
  EXPECT_THAT(log_of(3, DType::kBF16), ::testing::Not(Contains(HasSubstr("may differ"))));
}

}  // namespace
}  // namespace convoy::test

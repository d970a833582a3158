#include "clean_accuracy.h"

#include "convoy/testing/hook_tester.h"
#include "gtest/gtest.h"
#include "latest_scalars.h"

TEST(CleanAccuracyTest, FeedsAndFetchesOnlyWhenDue) {
  const auto sink = std::make_shared<LatestScalars>();
  convoy::test::HookTester tester(/*ranks=*/2, [&](convoy::test::Program& program) {
    const auto dropout = program.scaffold.AddConstant("dropout", 0.5);
    const auto score = [](double rate) { return 1 - rate; };
    const auto accuracy = program.scaffold.AddOp("accuracy", score, dropout);
    program.options.hooks = {std::make_shared<CleanAccuracy>(dropout, accuracy)};
    program.options.sinks->push_back(sink);
  });
  ASSERT_TRUE(tester.RunTo(101).status.ok());
  EXPECT_EQ(tester.Scalars("clean").size(), 1U);
  EXPECT_EQ(sink->latest.at("clean"), 1);
}

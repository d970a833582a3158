#include "good_steps.h"

#include "convoy/testing/hook_tester.h"
#include "gtest/gtest.h"

TEST(StopAfterGoodStepsTest, KeepsItsCountThroughACrash) {
  convoy::test::HookTester tester(/*ranks=*/3, [](convoy::test::Program& program) {
    program.loss = [](convoy::Step& step) { return step.number() % 10 == 0 ? 0.0 : 1.0; };
    program.options.hooks = {std::make_shared<StopAfterGoodSteps>()};
  });
  EXPECT_EQ(tester.CrashAfter(25).step, 25);
  const convoy::test::RunResult resumed = tester.RunTo(100);
  EXPECT_EQ(resumed.steps.front(), 21);  // The last checkpoint was that of step 20.
  EXPECT_EQ(resumed.step, 30);
  EXPECT_TRUE(tester.RunTo(100).steps.empty());
}

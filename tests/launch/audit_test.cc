#include <string>

#include "gmock/gmock.h"
#include "tests/support/process.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

ProcessResult Audit(const Command& program, const Command& ranks = {"-n", "2"}) {
  const TempDirectory scratch;
  const Command command = {"env",
                           "TMPDIR=" + scratch.path().string(),
                           "LSAN_OPTIONS=detect_leaks=0",
                           "OMPI_MCA_pml=ob1",
                           "OMPI_MCA_btl=self,vader",
                           CONVOY_COMMAND,
                           "audit"};
  ProcessResult result = RunProcess(command + ranks + Command{"--"} + program);
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) {
    EXPECT_THAT(entry.path().filename().string(), Not(HasSubstr("convoy")));
  }
  return result;
}

TEST(MpiAuditTest, PassesASoundProgram) {
  const ProcessResult result = Audit({CONVOY_AUDITED_PROGRAM, "sound"});
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_EQ(result.out,
            "Exact: restarted at step 21, the program ends at step 40 with the same bits.\n");
}

TEST(MpiAuditTest, NamesTheFirstStateThatForgottenStateSpoils) {
  const ProcessResult result = Audit({CONVOY_AUDITED_PROGRAM, "forgetful"});
  EXPECT_EQ(result.exit_code, 1) << result;
  EXPECT_THAT(result.out, HasSubstr("first difference is seen at step 22:\n  weight: "));
  EXPECT_THAT(result.out, Not(HasSubstr("bystander")));
}

TEST(MpiAuditTest, CatchesStateThatMattersOnlyLater) {
  const ProcessResult result = Audit({CONVOY_AUDITED_PROGRAM, "late"});
  EXPECT_EQ(result.exit_code, 1) << result;
  EXPECT_THAT(result.out, HasSubstr("first difference is seen at step 37:\n  weight: "));
}

TEST(MpiAuditTest, TellsAProgramThatIsNotRepeatableFromOneThatResumesBadly) {
  const ProcessResult result = Audit({CONVOY_AUDITED_PROGRAM, "random"});
  EXPECT_EQ(result.exit_code, 1) << result;
  EXPECT_THAT(result.out, HasSubstr("Not repeatable, even without a restart."));
}

TEST(MpiAuditTest, FindsTheNumberOfRanksOnWhichAProgramDiffers) {
  const ProcessResult same = Audit({CONVOY_AUDITED_PROGRAM, "counting"}, {"--ranks", "1,2"});
  EXPECT_EQ(same.exit_code, 0) << same;
  EXPECT_THAT(same.out, HasSubstr("with the same bits, on 1, 2 ranks."));
  const ProcessResult other = Audit({CONVOY_AUDITED_PROGRAM, "counting"}, {"--ranks", "1,3"});
  EXPECT_EQ(other.exit_code, 1) << other;
  EXPECT_THAT(other.out, HasSubstr("Not the same on 3 ranks as on 1 rank. The first difference is "
                                   "seen at step 21:\n  weight: "));
}

TEST(MpiAuditTest, NeverPassesAProgramThatSavesNothing) {
  const ProcessResult result = Audit({"true"});
  EXPECT_EQ(result.exit_code, 2) << result;
  EXPECT_THAT(result.err, HasSubstr("saved nothing"));
}

}  // namespace
}  // namespace convoy::test

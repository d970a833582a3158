#include "convoy/session_manager/session.h"

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::MatchesRegex;

class SessionTest : public ::testing::Test {
 protected:
  Job job_ = MakeSoloJob();
  Scaffold scaffold_{job_};
};

TEST_F(SessionTest, ComputesEachNeededOpOnceAndNoOther) {
  std::vector<std::string> computed;
  const auto note = [&](const char* name, int value) {
    computed.emplace_back(name);
    return value;
  };
  const auto a = scaffold_.AddOp("a", [&] { return note("a", 3); });
  const auto twice = scaffold_.AddOp("twice", [&](int x) { return note("twice", 2 * x); }, a);
  scaffold_.AddOp("unwanted", [&](int x) { return note("unwanted", x); }, a);
  const auto sum =
      scaffold_.AddOp("sum", [&](int x, int y) { return note("sum", x + y); }, a, twice);

  const Values values = Session::Create(scaffold_)->Run({.fetches = {sum, a, sum}}).value();
  EXPECT_EQ(values[sum], 9);
  EXPECT_EQ(values.Scalar(a), 3);
  EXPECT_FALSE(values.Has(twice));
  EXPECT_THAT(computed, ElementsAre("a", "twice", "sum"));
}

TEST_F(SessionTest, AFeedReplacesAnOpAndWhatOnlyItNeeded) {
  const auto input = scaffold_.AddPlaceholder<std::string>("input");
  const auto length =
      scaffold_.AddOp("length", [](const std::string& s) { return s.size(); }, input);
  const auto next = scaffold_.AddOp("next", [](size_t n) { return n + 1; }, length);
  const auto session = Session::Create(scaffold_);

  EXPECT_THAT(session->Run(next, {{input, "abc"}}), IsOkAndHolds(4U));
  EXPECT_THAT(session->Run(next, {{length, 9}}), IsOkAndHolds(10U));
  EXPECT_THAT(session->Run(next), FailsWith(kInvalidArgument, "op 'input': It is a placeholder"));
}

TEST_F(SessionTest, AnOpMayReturnAValueAStatusOrNothing) {
  const Op<int> value = scaffold_.AddOp("value", []() -> absl::StatusOr<int> { return 1; });
  const Op<> nothing = scaffold_.AddOp("nothing", [] {});
  const Op<> status = scaffold_.AddOp("status", [] { return absl::NotFoundError("gone"); });
  const auto session = Session::Create(scaffold_);

  EXPECT_THAT(session->Run(value), IsOkAndHolds(1));
  EXPECT_OK(session->Run(nothing));
  EXPECT_THAT(session->Run(status), FailsWith(kNotFound, "op 'status': gone"));
}

TEST_F(SessionTest, OnlyARunOfATrainingOpIsAStep) {
  const auto constant = scaffold_.AddConstant("constant", 5);
  const auto number = scaffold_.AddOp("number", [](Step& step) { return step.number(); });
  const auto train = scaffold_.AddTrainOp("train", [](int64_t n) { return 10 * n; }, number);
  const auto session = Session::Create(scaffold_);

  EXPECT_OK(session->Run(constant));
  EXPECT_THAT(session->Run(number),
              FailsWith(kInvalidArgument, "only together with a training op"));
  EXPECT_EQ(session->global_step(), 0);
  EXPECT_THAT(session->Run(train), IsOkAndHolds(10));
  EXPECT_THAT(session->Run(train), IsOkAndHolds(20));
  EXPECT_EQ(session->global_step(), 2);
  EXPECT_EQ(session->last_step()->loss(), 20);
}

TEST_F(SessionTest, AnExceptionKeepsItsTextAndGainsRankStepAndOp) {
  const auto train = scaffold_.AddTrainOp("train", [](Step& step) {
    if (step.number() == 2) throw std::out_of_range("index 7");
  });
  const auto session = Session::Create(scaffold_);
  ASSERT_OK(session->Run(train));

  const absl::Status status = session->Run(train).status();
  EXPECT_FALSE(IsEndOfInput(status));
  EXPECT_THAT(std::string(status.message()),
              MatchesRegex("rank 0 on .+, step 2, op 'train': index 7"));
  EXPECT_EQ(session->global_step(), 1);
}

TEST_F(SessionTest, RefusesAnotherScaffoldsOpAndAStepInsideAStep) {
  Scaffold other(job_);
  const auto foreign = other.AddConstant("foreign", 1);
  std::shared_ptr<Session> session;
  const auto inner = scaffold_.AddTrainOp("inner", [] {});
  const auto outer = scaffold_.AddTrainOp("outer", [&] { return session->Run(inner).status(); });
  session = Session::Create(scaffold_);

  EXPECT_THAT(session->Run(foreign), FailsWith(kInvalidArgument, "not in this session's graph"));
  EXPECT_THAT(session->Run(outer), FailsWith(kFailedPrecondition, "already under way"));
}

TEST_F(SessionTest, TheScaffoldIsFrozenWhileASessionIsOpen) {
  const auto session = Session::Create(scaffold_);
  ASSERT_OK(session->Close());
  const auto train = scaffold_.AddTrainOp("train", [] {});
  EXPECT_THAT(session->Run(train), FailsWith(kFailedPrecondition, "closed"));

  const auto second = Session::Create(scaffold_);
  EXPECT_OK(second->Run(train));
  int late = 0;
  scaffold_.AddVariable("late", late);
  EXPECT_THAT(second->Run(train), FailsWith(kInvalidArgument, "Cannot add state 'late'"));
}

TEST(SessionOnRanksTest, TheEndOfOneRanksInputEndsTheSameStepOnAll) {
  ExpectOnRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      return job.rank() == 1 && step.number() == 4 ? EndOfInput() : absl::OkStatus();
    });
    const auto session = Session::Create(scaffold);
    absl::Status status;
    while (status.ok()) status = session->Run(train).status();
    EXPECT_TRUE(IsEndOfInput(status)) << status;
    EXPECT_EQ(session->global_step(), 3);
  });
}

}  // namespace
}  // namespace convoy::test

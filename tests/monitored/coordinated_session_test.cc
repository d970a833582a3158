#include <atomic>
#include <future>
#include <stdexcept>
#include <thread>

#include "tests/support/scenario.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;

// A coordinated session around a raw one, with three threads that wait for the stop.
class CoordinatedSessionTest : public ::testing::Test {
 protected:
  CoordinatedSessionTest() {
    for (const char* name : {"a", "b", "c"}) {
      ++alive_;
      session_->coordinator().StartThread(name, [this](Coordinator& coordinator) {
        coordinator.WaitForStop();
        --alive_;
        return absl::OkStatus();
      });
    }
  }

  void ExpectStoppedAndJoined() {
    EXPECT_EQ(alive_, 0);
    EXPECT_TRUE(session_->coordinator().ShouldStop());
    EXPECT_TRUE(session_->ShouldStop());
  }

  std::atomic<int> alive_ = 0;
  Job job_ = MakeSoloJob();
  Scaffold scaffold_{job_};
  Op<int> zero_ = scaffold_.AddConstant("zero", 0);
  Op<int> identity_ = scaffold_.AddOp("identity", [](int x) { return x; }, zero_);
  Op<> throws_ = scaffold_.AddOp("throws", [] { throw std::runtime_error("boom"); });
  std::shared_ptr<Session> raw_ = Session::Create(scaffold_);
  std::unique_ptr<CoordinatedSession> session_ = CoordinatedSession::Wrap(raw_).value();
};

TEST_F(CoordinatedSessionTest, ExposesTheWrappedGraphAndTarget) {
  EXPECT_EQ(&session_->graph(), &raw_->graph());
  EXPECT_THAT(session_->graph(), ::testing::ElementsAre(zero_, identity_, throws_));
  EXPECT_EQ(session_->target(), "rank 0 of 1 on " + job_.host());
}

TEST_F(CoordinatedSessionTest, ShouldStopOnceItsCoordinatorIsAskedTo) {
  EXPECT_FALSE(session_->ShouldStop());
  session_->coordinator().RequestStop();
  EXPECT_TRUE(session_->ShouldStop());
}

TEST_F(CoordinatedSessionTest, ThreadsStayAliveThroughGoodRuns) {
  EXPECT_THAT(session_->Run(zero_), IsOkAndHolds(0));
  EXPECT_THAT(session_->Run(identity_, {{zero_, 42}}), IsOkAndHolds(42));
  EXPECT_EQ(alive_, 3);
  EXPECT_FALSE(session_->ShouldStop());
}

TEST_F(CoordinatedSessionTest, FeedingAndFetchingTheSameOpStopsEverything) {
  EXPECT_THAT(session_->Run(zero_, {{zero_, 1}}),
              FailsWith(kInvalidArgument, "both fed and fetched"));
  ExpectStoppedAndJoined();
}

TEST_F(CoordinatedSessionTest, ANullFetchStopsEverything) {
  EXPECT_THAT(session_->Run(Op<int>()), FailsWith(kInvalidArgument, "Cannot fetch a null op"));
  ExpectStoppedAndJoined();
}

TEST_F(CoordinatedSessionTest, AnExceptionStopsEverythingAndComesFromCloseToo) {
  EXPECT_THAT(session_->Run(throws_), FailsWith(kUnknown, "op 'throws': boom"));
  ExpectStoppedAndJoined();
  EXPECT_THAT(session_->Close(), FailsWith(kUnknown, "boom"));
}

TEST_F(CoordinatedSessionTest, CloseStopsAndJoinsTheThreads) {
  EXPECT_OK(session_->Close());
  ExpectStoppedAndJoined();
  EXPECT_TRUE(raw_->ShouldStop());
}

class StragglerTest : public ScenarioTest {
 protected:
  StragglerTest() {
    options_.grace_period = absl::Milliseconds(20);
    AddQuietHook("", [this](const std::string& callback, HookContext& context) {
      if (callback != "created") return absl::OkStatus();
      raw_ = context.session().weak_from_this();
      context.coordinator().StartThread("stubborn",
                                        [released = release_.get_future().share()](auto&) {
                                          released.wait();
                                          return absl::OkStatus();
                                        });
      return absl::OkStatus();
    });
  }

  void TearDown() override {
    EXPECT_FALSE(raw_.expired());
    release_.set_value();
    EXPECT_TRUE(WaitUntil([&] { return raw_.expired(); }));
  }

  std::promise<void> release_;
  std::weak_ptr<Session> raw_;
};

TEST_F(StragglerTest, IsNamedByCloseAndKeepsItsSession) {
  EXPECT_THAT(RecoverableSession::Create(scaffold_, options_)->Close(),
              FailsWith(kDeadlineExceeded, "thread 'stubborn'"));
  Record("done");
}

TEST_F(StragglerTest, RulesOutARecoveryThatWouldReuseItsData) {
  failing_attempts_[1] = absl::AbortedError("planned");
  Loop();
  EXPECT_EQ(Events(), "create, step ABORTED, run ABORTED, close, loop ABORTED");
  EXPECT_THAT(log_->lines(), ::testing::Contains(::testing::HasSubstr("thread 'stubborn'")));
}

// Eight threads that run an op in a tight loop, on memory that lives only as long as their session.
class BusyThreadsHook final : public Hook {
 public:
  absl::Status Begin(Scaffold& scaffold) override {
    read_ = scaffold.AddOp("read", [this] { return data_->at(7); });
    return absl::OkStatus();
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    data_ = std::make_unique<std::vector<int>>(8, 42);
    runs_ = 0;
    for (int i = 0; i < 8; ++i) {
      context.coordinator().StartLoop("busy", {.run = [this, &raw = context.session()](auto&) {
                                        const absl::StatusOr<int> value = raw.Run(read_);
                                        if (!value.ok() || *value != 42) ++bad_runs_;
                                        ++runs_;
                                        std::this_thread::yield();
                                        return absl::OkStatus();
                                      }});
    }
    return WaitUntil([this] { return runs_ >= 50; }) ? absl::OkStatus()
                                                     : absl::InternalError("idle");
  }

  int bad_runs() const { return bad_runs_; }

 private:
  Op<int> read_;
  std::unique_ptr<std::vector<int>> data_;
  std::atomic<int> runs_ = 0;
  std::atomic<int> bad_runs_ = 0;
};

// Makes a session with busy threads whose second step ends with `code`, once.
void LiveAndDie(absl::StatusCode code) {
  Job job = MakeSoloJob({.clock = std::make_shared<FakeClock>()});
  Scaffold scaffold(job);
  const auto train = scaffold.AddTrainOp("train", [code, attempts = 0]() mutable {
    return absl::Status(++attempts == 2 ? code : kOk, "planned");
  });
  const auto busy = std::make_shared<BusyThreadsHook>();
  auto session = RecoverableSession::Create(scaffold, {.hooks = {busy}}).value();
  for (int i = 0; i < 4 && !session.ShouldStop(); ++i) session.Run(train).IgnoreError();
  EXPECT_EQ(session.Close().code(), code == kAborted ? kOk : code);
  EXPECT_EQ(busy->bad_runs(), 0);
}

TEST(SessionLifetimeTest, BusyThreadsNeverSeeAClosedSessionWhileItClosesFailsOrRecovers) {
  for (int round = 0; round < 10; ++round) {
    for (const absl::StatusCode code : {kOk, kInternal, kAborted}) LiveAndDie(code);
  }
}

TEST(SessionLifetimeTest, SeveralThreadsCreateAndDestroySessionsInALoop) {
  std::vector<std::jthread> threads;
  for (const absl::StatusCode code : {kOk, kOk, kInternal, kAborted}) {
    threads.emplace_back([code] {
      for (int round = 0; round < 10; ++round) LiveAndDie(code);
    });
  }
}

}  // namespace
}  // namespace convoy::test

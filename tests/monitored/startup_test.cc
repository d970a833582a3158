// The session manager. Expectations are what TensorFlow 2.19 does, unless a comment says how convoy
// departs from it.
#include <atomic>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "tests/support/scenario.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using Names = std::vector<std::string>;

// Fills in every piece of a start-up. Each records itself; the checks fail as often as they are
// told to.
void AddStartup(Scaffold& scaffold, const std::function<void(const std::string&)>& record,
                int local_failures = 0, int ready_failures = 0) {
  const auto check = [&](const std::string& name, int failures) {
    return scaffold.AddOp(name, [=]() mutable {
      record(name);
      return failures-- > 0 ? Names{"v", "w"} : Names{};
    });
  };
  const auto value = scaffold.AddPlaceholder<std::string>("value");
  scaffold.startup() = {
      .init_op = scaffold.AddOp(
          "init_op", [=](const std::string& fed) { record(fed); }, value),
      .init_feeds = {{value, "init_op"}},
      .init_fn =
          [=](Scaffold&, Session&) {
            record("init_fn");
            return absl::OkStatus();
          },
      .ready_for_local_init_op = check("ready_for_local", local_failures),
      .local_init_op = scaffold.AddOp("local_init", [=] { record("local_init"); }),
      .ready_op = check("ready", ready_failures)};
}

class PrepareTest : public ScenarioTest {
 protected:
  PrepareTest() {
    scaffold_.AddVariable("weight", weight_);
    UseSaver();
  }

  void AddLoggingStartup(int ready_failures = 0) {
    AddStartup(scaffold_, [this](const std::string& event) { Record(event); }, 0, ready_failures);
  }
  absl::StatusOr<int64_t> PreparedStep() {
    const auto session = SessionManager(scaffold_, options_.manager).PrepareSession();
    if (!session.ok()) return session.status();
    return (*session)->global_step();
  }

  double weight_ = 1;
};

TEST_F(PrepareTest, InitializesWhenThereIsNoCheckpoint) {
  AddLoggingStartup();
  EXPECT_THAT(PreparedStep(), IsOkAndHolds(0));
  EXPECT_EQ(Events(), "init_op, init_fn, ready_for_local, local_init, ready");
}

TEST_F(PrepareTest, RestoresInsteadOfInitializing) {
  AddLoggingStartup();
  SaveCheckpoint(5);
  weight_ = 0;
  EXPECT_THAT(PreparedStep(), IsOkAndHolds(5));
  EXPECT_EQ(weight_, 1);
  EXPECT_EQ(Events(), "ready_for_local, local_init, ready");
}

// TensorFlow leaves the session open.
TEST_F(PrepareTest, AFailedCheckNamesWhatIsNotReadyAndClosesTheSession) {
  AddLoggingStartup(/*ready_failures=*/1);
  std::shared_ptr<Session> seen;
  scaffold_.startup().init_fn = [&](Scaffold&, Session& session) {
    seen = session.shared_from_this();
    return absl::OkStatus();
  };
  EXPECT_THAT(PreparedStep(), FailsWith(kFailedPrecondition, "not ready: v, w"));
  EXPECT_TRUE(seen->ShouldStop());
}

TEST_F(PrepareTest, WaitsForACheckpointAndThenInitializes) {
  AddLoggingStartup();
  options_.manager.wait_for_checkpoint = true;
  options_.manager.max_wait = absl::Seconds(25);
  options_.manager.poll_interval = absl::Seconds(10);
  EXPECT_THAT(PreparedStep(), IsOkAndHolds(0));
  EXPECT_EQ(clock_->Now() - absl::UnixEpoch(), absl::Seconds(30));
  EXPECT_EQ(Events(), "init_op, init_fn, ready_for_local, local_init, ready");
}

// TensorFlow fails.
TEST_F(PrepareTest, FallsBackPastADamagedCheckpointAndSaysSo) {
  SaveCheckpoint(3);
  SaveCheckpoint(5);
  for (const auto& file : std::filesystem::directory_iterator(run_dir_ / "checkpoints/step-5")) {
    if (file.path().extension() == ".safetensors")
      WriteFile(file, std::string(file.file_size(), '\0'));
  }
  EXPECT_THAT(PreparedStep(), IsOkAndHolds(3));
  EXPECT_THAT(log_->lines(), Contains(::testing::ContainsRegex("warning: .*step-5")));
}

TEST_F(PrepareTest, RecoverNeverInitializesAndIsReadyOnlyAfterARestore) {
  AddLoggingStartup();
  SessionManager manager(scaffold_, options_.manager);
  EXPECT_FALSE(manager.RecoverSession().value().ready);
  ASSERT_OK(options_.manager.saver->Save(5));
  EXPECT_TRUE(manager.RecoverSession().value().ready);
  EXPECT_EQ(Events(), "ready_for_local, local_init, ready_for_local, local_init, ready");
}

// A worker with a fake clock, whose checks fail as told, beside a healthy chief.
struct WorkerOutcome {
  std::string events;
  absl::Duration slept;
  std::vector<RankResult> ranks;
};

WorkerOutcome RunWorker(int local_failures, int ready_failures) {
  const auto clock = std::make_shared<FakeClock>();
  Names events;
  const auto body = [&](Job& job) {
    Scaffold scaffold(job);
    if (job.is_chief()) return SessionManager(scaffold).PrepareSession().status();
    AddStartup(
        scaffold, [&](const auto& e) { events.push_back(e); }, local_failures, ready_failures);
    return SessionManager(scaffold,
                          {.max_wait = absl::Seconds(25), .poll_interval = absl::Seconds(10)})
        .WaitForSession()
        .status();
  };
  auto ranks = RunRanks(2, body, {.clock = [&](int rank) { return rank == 1 ? clock : nullptr; }});
  return {absl::StrJoin(events, ", "), clock->Now() - absl::UnixEpoch(), std::move(ranks)};
}

// TensorFlow makes a new session for each try. Here the state has come from the chief, once.
TEST(WaitTest, AWorkerRepeatsLocalInitUntilItIsReady) {
  const WorkerOutcome worker = RunWorker(1, 1);
  EXPECT_EQ(
      worker.events,
      "ready_for_local, ready_for_local, local_init, ready, ready_for_local, local_init, ready");
  EXPECT_EQ(worker.slept, absl::Seconds(20));
  EXPECT_THAT(worker.ranks, Each(Field(&RankResult::status, IsOk())));
}

TEST(WaitTest, AWorkerGivesUpBeforeASleepWouldOverrunItsLimit) {
  const WorkerOutcome worker = RunWorker(100, 0);
  EXPECT_EQ(worker.events, "ready_for_local, ready_for_local, ready_for_local");
  EXPECT_EQ(worker.slept, absl::Seconds(20));
  EXPECT_THAT(worker.ranks, Each(Field(&RankResult::status, FailsWith(kDeadlineExceeded, "v, w"))));
}

TEST(WaitTest, AWorkerThatStartsFirstSaysWhatItWaitsForAndGetsTheChiefsState) {
  const auto worker_log = std::make_shared<RecordingLogger>();
  const auto body = [&](Job& job) {
    if (job.is_chief()) {
      ASSERT_TRUE(WaitUntil([&] { return !worker_log->lines().empty(); }));
    }
    Scaffold scaffold(job);
    int64_t weight = 0;
    scaffold.AddVariable("weight", weight);
    scaffold.startup().init_op = scaffold.AddOp("init", [&] { weight = 42 + job.rank(); });
    EXPECT_OK(SessionManager(scaffold, {.poll_interval = absl::Milliseconds(1)}).CreateSession());
    EXPECT_EQ(weight, 42);
  };
  ExpectOnRanks(2, body, {.logger = [&](int rank) {
                  return rank == 1 ? worker_log : std::make_shared<RecordingLogger>();
                }});
  EXPECT_EQ(worker_log->lines().front(), "Waiting for the chief (rank 0) to prepare the session");
}

TEST(WaitTest, AWorkerTimesOutClearly) {
  std::atomic<bool> gave_up = false;
  const auto ranks = RunRanks(2, [&](Job& job) {
    if (job.is_chief()) {
      EXPECT_TRUE(WaitUntil([&] { return gave_up.load(); }));
    }
    Scaffold scaffold(job);
    const auto session =
        SessionManager(scaffold, {.max_wait = absl::Milliseconds(30)}).CreateSession();
    gave_up = true;
    return session.status();
  });
  EXPECT_THAT(ranks,
              Each(Field(&RankResult::status,
                         FailsWith(kDeadlineExceeded, "waiting 30ms for the chief (rank 0)"))));
}

TEST(WaitTest, WorkersFailAtOnceWithTheChiefsInitError) {
  const auto ranks = RunRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    scaffold.startup().init_fn = [](auto&, auto&) -> absl::Status {
      throw std::runtime_error("no vocabulary");
    };
    return SessionManager(scaffold).CreateSession().status();
  });
  EXPECT_THAT(ranks, Each(Field(&RankResult::status,
                                FailsWith(kUnknown, "the init function: no vocabulary"))));
  EXPECT_THAT(ranks[0].log, ElementsAre(HasSubstr("error: rank 0 on ")));
}

TEST_F(PrepareTest, WorkersFailAtOnceWithTheChiefsRestoreError) {
  SaveCheckpoint(5);
  for (const auto& file : std::filesystem::directory_iterator(run_dir_ / "checkpoints/step-5")) {
    WriteFile(file, "rubbish");
  }
  const auto ranks = RunRanks(3, [&](Job& job) {
    Scaffold scaffold(job);
    const auto saver = std::make_shared<Saver>(scaffold, SaverOptions{run_dir_.path()});
    return SessionManager(scaffold, {.saver = saver}).CreateSession().status();
  });
  EXPECT_THAT(ranks, Each(Field(&RankResult::status, FailsWith(kDataLoss, "step-5"))));
}

}  // namespace
}  // namespace convoy::test

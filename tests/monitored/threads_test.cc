// The coordinator, queues and queue runners. Expectations are what TensorFlow 2.19 does, unless a
// comment says how convoy departs from it.
#include <future>
#include <numeric>
#include <stdexcept>

#include "tests/support/scenario.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;

constexpr absl::Duration kNoWait = absl::ZeroDuration();

TEST(CoordinatorTest, TheFirstErrorWinsUntilTheStopIsCleared) {
  Coordinator coordinator;
  EXPECT_FALSE(coordinator.WaitForStop(kNoWait));
  EXPECT_OK(coordinator.RequestStop(absl::InternalError("first")));
  EXPECT_OK(coordinator.RequestStop(absl::DataLossError("second")));
  EXPECT_TRUE(coordinator.WaitForStop(kNoWait));
  EXPECT_THAT(coordinator.Join(), FailsWith(kInternal, "first"));
  EXPECT_THAT(coordinator.Join(), FailsWith(kInternal, "first"));
  EXPECT_THAT(coordinator.RequestStop(absl::NotFoundError("late")), FailsWith(kNotFound, "late"));
  coordinator.ClearStop();
  EXPECT_FALSE(coordinator.ShouldStop());
  EXPECT_OK(coordinator.Join());
}

TEST(CoordinatorTest, TheEndOfInputIsACleanStopByDefault) {
  for (const bool clean : {true, false}) {
    Coordinator coordinator({.end_of_input_is_clean = clean});
    EXPECT_OK(coordinator.RequestStop(EndOfInput()));
    EXPECT_OK(coordinator.RequestStop(absl::InternalError("dropped")));
    EXPECT_EQ(Outcome(coordinator.Join()), clean ? "ok" : "EndOfInput");
  }
}

TEST(CoordinatorTest, AThreadsExceptionStopsTheOthersAndNamesIt) {
  Coordinator coordinator;
  coordinator.StartThread("waits", [](Coordinator& own) {
    own.WaitForStop();
    return absl::CancelledError("only a consequence");
  });
  coordinator.StartThread("reader",
                          [](auto&) -> absl::Status { throw std::out_of_range("row 9"); });
  EXPECT_THAT(coordinator.Join(), FailsWith(kUnknown, "thread 'reader': row 9"));
}

TEST(CoordinatorTest, AThreadThatFailsWhileWindingDownIsHeardUnlessItWasOnlyCancelled) {
  for (const absl::StatusCode code : {kDataLoss, kCancelled}) {
    Coordinator coordinator;
    coordinator.StartThread("writer", [code](Coordinator& own) {
      own.WaitForStop();
      return absl::Status(code, "the last flush");
    });
    coordinator.RequestStop();
    EXPECT_EQ(coordinator.Join().code(), code == kDataLoss ? kDataLoss : kOk);
  }
}

TEST(CoordinatorTest, AStragglerIsNamedAndKeepsItsData) {
  const auto join_with_straggler = [](bool ignore, const absl::Status& reason) {
    std::promise<void> release;
    auto data = std::make_shared<int>();
    const std::weak_ptr<int> watched = data;
    absl::Status joined;
    {
      Coordinator coordinator(
          {.grace_period = absl::Milliseconds(20), .ignore_live_threads = ignore});
      coordinator.KeepAlive(std::move(data));
      coordinator.StartThread("stubborn",
                              [released = release.get_future().share()](Coordinator& own) {
                                released.wait();
                                return own.status();  // By now its coordinator has been destroyed.
                              });
      EXPECT_OK(coordinator.RequestStop(reason));
      joined = coordinator.Join();
    }
    EXPECT_FALSE(watched.expired());
    release.set_value();
    EXPECT_TRUE(WaitUntil([&] { return watched.expired(); }));
    return joined;
  };
  EXPECT_THAT(join_with_straggler(false, {}), FailsWith(kDeadlineExceeded, "thread 'stubborn'"));
  EXPECT_OK(join_with_straggler(true, {}));
  EXPECT_THAT(join_with_straggler(false, absl::InternalError("x")), FailsWith(kInternal, "x"));
}

TEST(CoordinatorTest, ALoopRunsUntilStoppedAndSkipsItsStopAfterAnError) {
  for (const bool fails : {false, true}) {
    std::string events;
    const auto note = [&](const char* event) {
      return [&events, event, fails](Coordinator& own) {
        events += event;
        if (events != "start run run ") return absl::OkStatus();
        return fails ? absl::InternalError("planned") : own.RequestStop(absl::OkStatus());
      };
    };
    Coordinator coordinator;
    coordinator.StartLoop("loop",
                          {.start = note("start "), .run = note("run "), .stop = note("stop")});
    EXPECT_EQ(Outcome(coordinator.Join()), fails ? "INTERNAL" : "ok");
    EXPECT_EQ(events, fails ? "start run run " : "start run run stop");
  }
}

TEST(CoordinatorTest, ALoopWithAnIntervalRunsAtOnceAndIsWokenByTheStop) {
  std::atomic<int> runs = 0;
  Coordinator coordinator;
  const auto count = [&](Coordinator&) {
    ++runs;
    return absl::OkStatus();
  };
  coordinator.StartLoop("hourly", {.run = count, .interval = absl::Hours(1)});
  ASSERT_TRUE(WaitUntil([&] { return runs > 0; }));
  coordinator.RequestStop();
  EXPECT_OK(coordinator.Join());
  EXPECT_EQ(runs, 1);
}

TEST(QueueTest, AClosedQueueDrains) {
  Queue<int> queue;
  for (const int item : {1, 2, 3}) ASSERT_OK(queue.Enqueue(item));
  queue.Close();
  EXPECT_THAT(queue.Enqueue(4), FailsWith(kCancelled, "closed"));
  EXPECT_THAT(queue.Dequeue(), IsOkAndHolds(1));
  EXPECT_TRUE(IsEndOfInput(queue.DequeueMany(3).status()));
  EXPECT_THAT(queue.DequeueUpTo(3), IsOkAndHolds(ElementsAre(2, 3)));
  EXPECT_TRUE(IsEndOfInput(queue.DequeueUpTo(3).status()));
  EXPECT_TRUE(IsEndOfInput(queue.Dequeue().status()));
}

// A queue of capacity 1 that holds 1, while a thread is blocked enqueuing 2.
class BlockedEnqueueTest : public ::testing::Test {
 protected:
  BlockedEnqueueTest() {
    EXPECT_OK(queue_.Enqueue(1));
    enqueue_ = std::async(std::launch::async, [this] { return Outcome(queue_.Enqueue(2)); });
    EXPECT_TRUE(WaitUntil([this] { return queue_.blocked_enqueues() == 1; }));
  }

  Queue<int> queue_{{.capacity = 1}};
  std::future<std::string> enqueue_;
};

// In TensorFlow the close blocks behind the enqueue.
TEST_F(BlockedEnqueueTest, FinishesAfterAClose) {
  queue_.Close();
  EXPECT_THAT(queue_.Dequeue(), IsOkAndHolds(1));
  EXPECT_THAT(queue_.Dequeue(), IsOkAndHolds(2));
  EXPECT_TRUE(IsEndOfInput(queue_.Dequeue().status()));
  EXPECT_EQ(enqueue_.get(), "ok");
}

TEST_F(BlockedEnqueueTest, FailsAfterACancel) {
  queue_.Cancel();
  EXPECT_THAT(queue_.Dequeue(), IsOkAndHolds(1));
  EXPECT_TRUE(IsEndOfInput(queue_.Dequeue().status()));
  EXPECT_EQ(enqueue_.get(), "CANCELLED");
}

TEST(QueueTest, AShuffleQueueKeepsItsMinimumUntilClosed) {
  Queue<int> queue({.shuffle = true, .min_after_dequeue = 2});
  for (int i = 0; i < 3; ++i) ASSERT_OK(queue.Enqueue(7));
  EXPECT_THAT(queue.Dequeue(kNoWait), IsOkAndHolds(7));
  EXPECT_THAT(queue.Dequeue(kNoWait), FailsWith(kDeadlineExceeded, "too few"));
  queue.Close();
  EXPECT_THAT(queue.DequeueMany(2), IsOkAndHolds(ElementsAre(7, 7)));
  EXPECT_TRUE(IsEndOfInput(queue.Dequeue().status()));
}

TEST(QueueTest, AShuffleQueueGivesEachItemOnceInAnotherOrder) {
  std::vector<int> items(32);
  std::iota(items.begin(), items.end(), 0);
  Queue<int> queue({.capacity = 32, .shuffle = true, .seed = 1});
  for (const int item : items) ASSERT_OK(queue.Enqueue(item));
  EXPECT_THAT(queue.Enqueue(0, kNoWait), FailsWith(kDeadlineExceeded, "full"));
  EXPECT_THAT(queue.DequeueMany(33), FailsWith(kInvalidArgument, "can never give 33"));
  const std::vector<int> taken = queue.DequeueMany(32).value();
  EXPECT_NE(taken, items);
  EXPECT_THAT(taken, ::testing::UnorderedElementsAreArray(items));
}

class QueueRunnerTest : public ScenarioTest {
 protected:
  void AddRunner(std::vector<AnyOp> ops) {
    options_.queue_runners.push_back(
        std::make_shared<QueueRunner>("input", queue_, std::move(ops)));
  }

  std::shared_ptr<Queue<int64_t>> queue_ =
      std::make_shared<Queue<int64_t>>(QueueOptions{.capacity = 2});
  Op<int64_t> dequeue_ = scaffold_.AddOp("dequeue", [this] { return queue_->Dequeue(); });
  Op<> sevens_ = scaffold_.AddOp("sevens", [this] { return queue_->Enqueue(7); });
};

TEST_F(QueueRunnerTest, TheLastThreadToEndClosesTheQueue) {
  AddQuietHook("A");
  AddRunner({scaffold_.AddOp("empty", [] { return EndOfInput(); }),
             scaffold_.AddOp("three", [&, next = 0]() mutable {
               return ++next <= 3 ? queue_->Enqueue(next) : EndOfInput();
             })});
  Loop(100, dequeue_);
  EXPECT_EQ(Events(),
            "create, run -> 1, run -> 2, run -> 3, run EndOfInput, A.end, close, loop ok");
}

TEST_F(QueueRunnerTest, CloseUnblocksARunner) {
  AddQuietHook("A", [&](const std::string& callback, HookContext&) {
    if (callback == "end") {
      EXPECT_TRUE(
          WaitUntil([&] { return queue_->size() == 2 && queue_->blocked_enqueues() == 1; }));
    }
    return absl::OkStatus();
  });
  AddRunner({sevens_});
  Loop(2, dequeue_);
  EXPECT_EQ(Events(), "create, run -> 7, run -> 7, A.end, close, loop ok");
}

// In TensorFlow the run sees the end of the input, and the hooks end as if all had gone well.
TEST_F(QueueRunnerTest, ARunnersErrorReachesTheRunThatWaitsForIt) {
  std::promise<void> dequeuing;
  AddQuietHook("A", [&](const std::string& callback, HookContext&) {
    if (callback == "before") dequeuing.set_value();
    return absl::OkStatus();
  });
  AddRunner({scaffold_.AddOp("parse", [started = dequeuing.get_future().share()] {
    started.wait();
    return absl::InvalidArgumentError("bad record");
  })});
  auto session = RecoverableSession::Create(scaffold_, options_).value();
  EXPECT_THAT(session.Run(dequeue_), FailsWith(kInvalidArgument, "op 'parse': bad record"));
  EXPECT_THAT(session.Close(), FailsWith(kInvalidArgument, "bad record"));
  EXPECT_EQ(Events(), "create");
}

// TensorFlow reports Cancelled as a failure.
TEST_F(QueueRunnerTest, ARunnerOnAClosedQueueEndsQuietly) {
  queue_->Close();
  Coordinator coordinator;
  ASSERT_OK(QueueRunner("input", queue_, {sevens_}).Start(Session::Create(scaffold_), coordinator));
  EXPECT_OK(coordinator.Join());
  EXPECT_FALSE(coordinator.ShouldStop());
}

TEST_F(QueueRunnerTest, StartingTwiceStartsNoMoreThreads) {
  const auto session = Session::Create(scaffold_);
  Coordinator coordinator;
  Coordinator other;
  QueueRunner runner("input", queue_, {sevens_});
  ASSERT_OK(runner.Start(session, coordinator));
  ASSERT_OK(runner.Start(session, other));
  EXPECT_OK(other.Join());  // It would wait for ever for a thread of its own.
}

TEST_F(QueueRunnerTest, ARecoveryRefillsAnEmptiedQueue) {
  int64_t produced = 0;
  AddRunner({scaffold_.AddOp("count", [&] { return queue_->Enqueue(++produced); })});
  scaffold_.startup().init_op = scaffold_.AddOp("rewind", [&] { produced = 0; });
  const auto both = scaffold_.AddOp("both", [](int64_t x, int64_t) { return x; }, dequeue_, train_);
  failing_attempts_[2] = absl::AbortedError("planned");
  Loop(3, both);
  EXPECT_EQ(Events(),
            "create, step, run -> 1, step ABORTED, close, create, step, run -> 1, step, run -> 2, "
            "close, loop ok");
}

TEST_F(QueueRunnerTest, ATrainingOpIsRefused) {
  AddRunner({train_});
  EXPECT_THAT(RecoverableSession::Create(scaffold_, options_).status(),
              FailsWith(kInvalidArgument, "cannot run 'train'"));
}

}  // namespace
}  // namespace convoy::test

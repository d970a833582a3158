// Saving: what reaches the disk, and what happens when it cannot.
#include "tests/session_manager/saver_test.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>
#include <set>
#include <stdexcept>

#include "checkpoint/internal/best_checkpoint.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "convoy/testing/fakes.h"
#include "core/internal/cancellation.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/background_save.h"
#include "state/disk_target.h"
#include "tests/support/stored_runs.h"
#include "tests/support/wait.h"

namespace convoy::test {

INSTANTIATE_TEST_SUITE_P(Directory, SaverTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Shared" : "Hidden"; });

namespace {

using Code = absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

bool IsFileOfStep(const std::filesystem::path& path, int rank, int64_t step) {
  return path.filename() == DataFileName(rank) &&
         path.string().find(absl::StrCat("step-", step, "-")) != std::string::npos;
}

TEST_P(SaverTest, EachRankWritesAndReadsAShareOnlyIfAllSeeTheDirectory) {
  std::mutex mutex;
  std::set<int> writers;
  std::set<int> readers;
  before_ = [&](int rank, const std::string& operation, const Path& path) {
    const std::scoped_lock lock(mutex);
    if (operation == "append") writers.insert(rank);
    if (operation == "read" && path.extension() == ".safetensors") readers.insert(rank);
    return absl::OkStatus();
  };
  EXPECT_THAT(Run(3, [](Rank& rank) { EXPECT_OK(rank.SaveAndWait(7)); }), IsEmpty());
  EXPECT_THAT(ExpectResumeFrom(3, 7), ElementsAre("Resuming from " + Checkpoint(7).string()));
  const std::set<int> expected = shared() ? std::set{0, 1, 2} : std::set{0};
  EXPECT_EQ(writers, expected);
  EXPECT_EQ(readers, expected);
  EXPECT_EQ(file_size(Checkpoint(7) / "rank-2.safetensors") > layer_size_ * 4, shared());
}

TEST_P(SaverTest, AWorkerWithADirectoryOfTheSameNameDoesNotWriteThere) {
  SaveSteps(2, {1});
  std::filesystem::copy(options_.run_dir, temp_ / "other",
                        std::filesystem::copy_options::recursive);
  ExpectOnRanks(2, [&](Job& job) {
    Rank rank(job, {.run_dir = job.is_chief() ? options_.run_dir : temp_ / "other"}, layer_size_);
    EXPECT_OK(rank.SaveAndWait(2));
  });
  EXPECT_THAT(List(temp_ / "other/checkpoints"), ElementsAre("step-1"));
  ExpectResumeFrom(2, 2);
}

TEST_P(SaverTest, ASourceShowsShardedTensorsWholeAndPerRankOnesByRank) {
  SaveSteps(2, {3});
  const auto source = OpenCheckpoint(MakePosixFileSystem(), Checkpoint(3)).value();
  EXPECT_EQ(source->contents().step, 3);
  EXPECT_EQ(source->contents().tensors.at("model/moments").ToString(), "F64[7, 13]");
  EXPECT_EQ(source->contents().tensors.at("rank-1/model/replay").ToString(), "U8[4]");
  std::vector<double> moments(ModelValues::kRows * ModelValues::kColumns);
  EXPECT_OK(source->Read("model/moments", TensorView(moments).bytes()));
  EXPECT_EQ(moments, ModelValues::At(3, 0, 1).moments);
}

TEST_P(SaverTest, ASlowSaveHoldsTheValuesOfItsOwnStep) {
  Cancellation training_went_on;
  before_ = [&](int /*rank*/, const std::string& operation, const Path& /*path*/) {
    if (operation == "create") {
      EXPECT_TRUE(training_went_on.WaitFor(absl::Minutes(1)));
    }
    return absl::OkStatus();
  };
  Run(2, [&](Rank& rank) {
    rank.model.GoTo(5);
    EXPECT_OK(rank.saver.Save(5));
    for (auto& layer : rank.model.values.layers) std::ranges::fill(layer, -1.0F);
    rank.model.GoTo(6);
    EXPECT_OK(rank.saver.Poll());
    EXPECT_EQ(rank.saver.latest_step(), 5);
    EXPECT_OK(rank.job.communicator().Barrier().Wait());
    training_went_on.Cancel(absl::OkStatus());
  });
  ExpectResumeFrom(2, 5);
}

TEST_P(SaverTest, AChiefThatIsAheadWaitsForTheWorkersState) {
  Cancellation chief_has_copied;
  Run(2, [&](Rank& rank) {
    AddLambdaState(rank.scaffold, "signal", LambdaState([&](StateWriter& /*writer*/) {
                     chief_has_copied.Cancel(absl::OkStatus());
                   }));
    EXPECT_OK(rank.saver.Restore());
    if (!rank.job.is_chief()) {
      EXPECT_TRUE(chief_has_copied.WaitFor(absl::Minutes(1)));
      EXPECT_THAT(Folders(), IsEmpty());
    }
    EXPECT_OK(rank.SaveAndWait(9));
  });
  ExpectResumeFrom(2, 9);
}

TEST_P(SaverTest, AFailedWriteOfAWorkersFileReachesEveryRankAndIsNeverListed) {
  for (const std::string failing : {"create", "append", "sync"}) {
    layer_size_ = failing == "append" ? 1'200'000 : 20'000;
    before_ = [failing](int /*rank*/, const std::string& operation, const Path& path) {
      if (operation != failing || !IsFileOfStep(path, 1, 2)) return absl::OkStatus();
      return absl::PermissionDeniedError("Read-only file system");
    };
    Run(3, [&](Rank& rank) {
      EXPECT_OK(rank.SaveAndWait(1));
      EXPECT_OK(rank.saver.Save(2));
      EXPECT_TRUE(WaitUntil([&] { return !rank.saver.Poll().ok(); }));
      const absl::Status status = rank.saver.Save(3);
      EXPECT_THAT(status, FailsWith(Code::kInternal, "step 2, saving a checkpoint: Read-only"));
      EXPECT_EQ(ExitCode(status), 1);
      EXPECT_EQ(rank.saver.latest_step(), 1);
    });
    EXPECT_THAT(Folders(), ElementsAre("step-1"));
  }
  ExpectResumeFrom(3, 1);
}

TEST_P(SaverTest, AnyOneFailedOperationGivesAllRanksOneOutcomeAndLosesNothing) {
  bool reached_the_end = false;
  for (int failing = 0; !reached_the_end; ++failing) {
    SCOPED_TRACE(failing);
    options_ = {.run_dir = temp_ / absl::StrCat(failing), .keep_last = 1};
    layer_size_ = 10;
    SaveSteps(2, {1});
    std::atomic<int> operations = 0;
    before_ = [&](int /*rank*/, const std::string& /*operation*/, const Path& /*path*/) {
      return operations++ == failing ? absl::InternalError("I/O error") : absl::OkStatus();
    };
    std::vector<std::string> outcomes(2);
    Run(2, [&](Rank& rank) {
      absl::Status status = rank.saver.Restore().status();
      if (status.ok()) status = rank.SaveAndWait(2);
      outcomes[rank.job.rank()] = std::string(status.message());
    });
    reached_the_end = operations <= failing;
    before_ = nullptr;
    EXPECT_EQ(outcomes[0], outcomes[1]);
    ExpectResumeFrom(2, outcomes[0].empty() ? 2 : 1);
  }
}

TEST_P(SaverTest, ATolerantSaverWarnsOfAFailedSaveUntilTooManyFailInARow) {
  options_.tolerated_failures = 1;
  before_ = [&](int /*rank*/, const std::string& operation, const Path& path) {
    const bool full =
        operation == "append" &&
        (IsFileOfStep(path, 1, 1) || IsFileOfStep(path, 1, 3) || IsFileOfStep(path, 1, 4));
    return full ? absl::ResourceExhaustedError("No space left") : absl::OkStatus();
  };
  const Names log = Run(2, [](Rank& rank) {
    for (int step = 1; step <= 4; ++step) EXPECT_OK(rank.saver.Save(step));
    EXPECT_THAT(rank.saver.Save(5), FailsWith(Code::kResourceExhausted, "step 4"));
  });
  EXPECT_THAT(log, ElementsAre(AllOf(HasSubstr("warning"), HasSubstr("step 1")),
                               AllOf(HasSubstr("step 3"), HasSubstr("Training goes on"))));
  EXPECT_THAT(Folders(), ElementsAre("step-2"));
  Run(2, [](Rank& rank) {
    EXPECT_THAT(rank.SaveAndWait(3), FailsWith(Code::kResourceExhausted, "No space left"));
  });
}

TEST_P(SaverTest, ANonFiniteParameterIsNamedAndNeverCommittedEvenByATolerantSaver) {
  options_.tolerated_failures = 5;
  layer_size_ = 600'000;
  Run(2, [](Rank& rank) {
    rank.model.values.layers[3].back() = std::numeric_limits<float>::infinity();
    EXPECT_OK(rank.saver.Save(1));
    EXPECT_THAT(rank.saver.Save(2), FailsWith(Code::kOutOfRange, "'model/layer3' holds a NaN"));
    rank.model.GoTo(3);
    if (!rank.job.is_chief()) rank.model.values.moments[0] = std::nan("");
    EXPECT_OK(rank.saver.Save(3));
    EXPECT_THAT(rank.saver.Wait(), FailsWith(Code::kOutOfRange, "'model/moments' holds a NaN"));
  });
  EXPECT_THAT(Folders(), IsEmpty());
}

TEST_P(SaverTest, MisuseOfTheWriterFailsTheSaveOnEveryRank) {
  const std::vector<float> four(4);
  using Misuse = std::function<void(StateWriter&, int rank)>;
  const std::vector<std::pair<Misuse, std::string>> cases = {
      {[&](StateWriter& writer, int /*rank*/) {
         writer.Write("a", four);
         writer.WritePerRank("a", four);
       },
       "'x/a' is written twice"},
      {[&](StateWriter& writer, int rank) { writer.WriteShard("a", four, {{9}, rank * 5}); },
       "'x/a' has no shard that holds element 4"},
      {[&](StateWriter& writer, int rank) { writer.WriteShard("a", four, {{7}, rank * 3}); },
       "'x/a' has shards that overlap at element 3"},
      {[&](StateWriter& writer, int rank) { writer.WriteShard("a", four, {{7}, rank * 4}); },
       "'x/a': a shard of F32[4] at element 4 does not fit in F32[7]"},
      {[&](StateWriter& writer, int rank) { writer.WriteShard("a", four, {{8 + rank}, rank * 4}); },
       "'x/a' is F32[8] on rank 0 but F32[9] on rank 1"},
      {[&](StateWriter& writer, int rank) { writer.Write(rank == 0 ? "a" : "b", four); },
       "'x/a' is F32[4] on rank 0 and absent on rank 1"},
      {[&](StateWriter& writer, int /*rank*/) { writer.Write("\xff", four); }, "not UTF-8"},
      {[&](StateWriter& /*writer*/, int rank) {
         if (rank == 1) throw std::runtime_error("boom");
       },
       "step 1, saving the state 'x': boom"},
  };
  for (const auto& test : cases) {
    Run(2, [&](Rank& rank) {
      AddLambdaState(rank.scaffold, "x", LambdaState([&](StateWriter& writer) {
                       test.first(writer, rank.job.rank());
                     }));
      EXPECT_THAT(rank.SaveAndWait(1).ToString(), HasSubstr(test.second));
    });
    EXPECT_THAT(Folders(), IsEmpty());
  }
}

TEST_P(SaverTest, RanksThatSaveDifferentStepsAreRefused) {
  Run(2, [](Rank& rank) {
    EXPECT_THAT(
        rank.saver.Save(7 + rank.job.rank()),
        FailsWith(Code::kInvalidArgument, "Rank 0 is saving step 7 while rank 1 is saving step 8"));
  });
}

TEST_P(SaverTest, ASaveThatAllRanksConfirmedIsCommittedAfterTheJobFails) {
  Cancellation job_failed;
  before_ = [&](int /*rank*/, const std::string& operation, const Path& /*path*/) {
    if (operation == "create") job_failed.WaitFor(absl::Minutes(1));
    return absl::OkStatus();
  };
  std::atomic<int> confirmed = 0;
  Run(2, [&](Rank& rank) {
    rank.model.GoTo(4);
    EXPECT_OK(rank.saver.Save(4));
    if (++confirmed == 2) rank.job.services().ReportFailure(absl::UnknownError("boom"));
    EXPECT_TRUE(rank.job.services().failure()->WaitFor(absl::Minutes(1)));
    job_failed.Cancel(absl::OkStatus());
    EXPECT_OK(rank.saver.Wait());
  });
  ExpectResumeFrom(2, 4);
}

TEST_P(SaverTest, ASaveThatAFailureKeptOneRankFromStartingIsGivenUp) {
  ExpectOnRanks(2, [&](Job& job) {
    Scaffold scaffold(job);
    PageBuffer buffer;
    RunAccess run(job, options_);
    ASSERT_OK(run.Open(job));
    if (!job.is_chief()) return;
    DifferingCopies copies(job.log());
    BackgroundSave save(
        job, Snapshot::Capture(scaffold.job(), scaffold.contents().saved, buffer, {}).value(), {},
        copies, std::make_shared<DiskTarget>(job, run, 0, RetentionPolicy()));
    job.services().ReportFailure(absl::UnknownError("boom"));
    EXPECT_THAT(save.Wait(), FailsWith(Code::kUnknown, "boom"));
  });
  EXPECT_THAT(Folders(), IsEmpty());
}

TEST_P(SaverTest, ARecoveryFromAFailureAtAnyFileOperationResumesTheRanksTogether) {
  layer_size_ = 10;
  bool reached_the_end = false;
  for (int failing = 0; !reached_the_end; failing += 3) {
    SCOPED_TRACE(failing);
    options_.run_dir = temp_ / absl::StrCat(failing);
    SaveSteps(2, {1});
    std::atomic<JobServices*> chief = nullptr;
    std::atomic<int> operations = 0;
    before_ = [&](int rank, const std::string& /*operation*/, const Path& /*path*/) {
      if (rank == 0 && operations++ == failing) chief.load()->ReportFailure(absl::AbortedError(""));
      return absl::OkStatus();
    };
    Run(2, [&](Rank& rank) {
      JobServices& runtime = rank.job.services();
      if (rank.job.is_chief()) chief = &runtime;
      if (rank.saver.Restore().ok()) rank.SaveAndWait(2).IgnoreError();
      if (rank.job.is_chief()) reached_the_end = operations.exchange(failing + 1) <= failing;
      rank.job.communicator().Barrier().Wait().IgnoreError();
      runtime.AgreeOnFailure(absl::AbortedError("")).IgnoreError();
      ASSERT_TRUE(runtime.Recover(absl::Minutes(1)));
      EXPECT_TRUE(rank.model.IsAt(rank.saver.Restore().value().value()));
      EXPECT_OK(rank.SaveAndWait(3));
    });
    before_ = nullptr;
    ExpectResumeFrom(2, 3);
  }
}

TEST_P(SaverTest, AnUnusableOrBusyRunDirectoryIsTheUsersToFix) {
  const auto expect_refusal = [&](const std::string& text) {
    Run(2, [&](Rank& rank) {
      const absl::Status status = rank.saver.Restore().status();
      EXPECT_THAT(status.ToString(), HasSubstr(text));
      EXPECT_EQ(ExitCode(status), 2);
    });
  };
  ranks_options_.clock = [](int /*rank*/) { return std::make_shared<FakeClock>(); };
  Job first = MakeSoloJob();
  Rank holder(first, options_, 1);
  EXPECT_OK(holder.SaveAndWait(1));
  expect_refusal("It is in use by process");

  WriteFile(temp_ / "file", "");
  options_.run_dir = temp_ / "file/run";
  expect_refusal("Cannot use the run directory " + options_.run_dir.string());
  options_.keep_last = -1;
  expect_refusal("negative");
}

TEST_P(SaverTest, KeepsTheLastThePeriodicAndTheBest) {
  options_.keep_last = 1;
  options_.keep_every = {.steps = 4};
  options_.keep_best = 1;
  Run(2, [](Rank& rank) {
    for (int step = 1; step <= 6; ++step) EXPECT_OK(rank.saver.Save(step, std::abs(step - 2)));
  });
  EXPECT_THAT(Folders(), ElementsAre("step-2", "step-4", "step-6"));
}

TEST_P(SaverTest, ACheckpointSaysWhichWayItsMetricIsBetter) {
  layer_size_ = 4;
  const auto write = [&](const Path& run_dir) {
    options_ = {.run_dir = run_dir, .keep_best = 1, .higher_is_better = true, .metric_name = "hit"};
    Run(2, [](Rank& rank) {
      for (int step = 1; step <= 3; ++step) {
        rank.model.GoTo(step);
        EXPECT_OK(rank.saver.Save(step, 1 - std::abs(step - 2)));
      }
      EXPECT_OK(rank.saver.Wait());
    });
  };
  write(temp_ / "new");
  CopyStoredRun("best-run-v1", temp_ / "stored", write);
  const auto files = MakePosixFileSystem();
  for (const char* run : {"new", "stored"}) {
    options_.run_dir = temp_ / run;
    std::vector<absl::Status> damage;
    const auto checkpoints = ListCheckpoints(*files, options_.run_dir).value();
    EXPECT_EQ(FindBestCheckpoint(*files, checkpoints, damage).value().step, 2) << run;
    ExpectResumeFrom(2, 3);
  }
}

}  // namespace
}  // namespace convoy::test

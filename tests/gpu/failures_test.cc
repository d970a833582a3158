// Sessions on the stand-in's GPUs, and what becomes of them when a GPU, the network or a rank
// fails.
#include <nccl.h>

#include <atomic>
#include <cmath>
#include <latch>

#include "absl/strings/str_cat.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/hooks/guards.h"
#include "convoy/hooks/monitored_training_session.h"
#include "core/internal/stderr_logger.h"
#include "tests/gpu/stand_in_fixture.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using absl::StatusCode;
using Floats = std::vector<float>;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;

constexpr size_t kSize = 20'000;

// Each step takes the weights halfway to a target that depends on the step and the rank.
class Trainer {
 public:
  Trainer(Job& job, const Stream& stream)
      : scaffold_(job),
        stream_(stream.get()),
        weights_(stream, Floats(kSize, static_cast<float>(job.rank()))),
        gradients_(stream, Floats(kSize)),
        sync_({gradients_.view().spec()}),
        train_(scaffold_.AddTrainOp("step", [this](Step& step) { return MakeStep(step); })) {
    scaffold_.AddVariable("weights", weights_.view());
  }

  absl::Status Train(TrainingOptions options, std::function<void(Step&)> before_step = nullptr) {
    before_step_ = std::move(before_step);
    options.recovery.backoff = absl::ZeroDuration();
    auto session = MonitoredTrainingSession(scaffold_, options).value();
    while (!session.ShouldStop()) session.Run(train_).IgnoreError();
    return session.Close();
  }

  Floats weights() const { return weights_.Read(); }
  void Overwrite(float weight) const { weights_.Write(Floats(kSize, weight)); }

  // On two ranks.
  static float WeightAfter(int64_t steps) {
    return steps == 0 ? 0 : (WeightAfter(steps - 1) + static_cast<float>(steps) + 0.5F) / 2;
  }

 private:
  absl::Status MakeStep(Step& step) {
    if (before_step_) before_step_(step);
    float* w = weights_.data();
    float* g = gradients_.data();
    const auto target = static_cast<float>(step.number() + step.job().rank());
    const size_t bytes = weights_.bytes();
    stand_in::Launch(stream_, "backward", {{w, bytes, false}, {g, bytes, true}}, [=] {
      for (size_t i = 0; i < kSize; ++i) g[i] = w[i] - target;
    });
    sync_.Begin(step.communicator(), 1, step.checks_gradients());
    sync_.SetReady(0, gradients_.view());
    if (!sync_.Finish().value().finite) step.MarkGradientsNotFinite();
    stand_in::Launch(stream_, "the update", {{w, bytes, true}, {g, bytes, false}}, [=] {
      for (size_t i = 0; i < kSize; ++i) w[i] -= g[i] / 2;
    });
    return absl::OkStatus();
  }

  Scaffold scaffold_;
  cudaStream_t stream_;
  GpuVector<float> weights_;
  GpuVector<float> gradients_;
  GradientSync sync_;
  Op<> train_;
  std::function<void(Step&)> before_step_;
};

class GpuSessionTest : public StandInFixture {
 protected:
  // With no guard, so that the host runs ahead of the GPU.
  TrainingOptions Options(int64_t last_step) const {
    return {.run_dir = folder_ / "run",
            .last_step = last_step,
            .save_every = {.steps = 4},
            .on_non_finite = std::nullopt};
  }

  bool HasCheckpoint(int64_t step) const {
    return std::filesystem::exists(folder_ / absl::StrCat("run/checkpoints/step-", step));
  }

  void ExpectRecoveryFrom(const std::function<void(Job&)>& fault, const std::string& cause) {
    const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
      Trainer trainer(job, stream);
      bool has_struck = job.is_chief();
      ThrowIfFailed(trainer.Train(Options(12), [&](Step& step) {
        if (step.number() == 7 && !std::exchange(has_struck, true)) fault(job);
      }));
      EXPECT_THAT(trainer.weights(), Each(Trainer::WeightAfter(12)));
      return absl::OkStatus();
    });
    EXPECT_THAT(results, AllEndWith(IsOk()));
    EXPECT_THAT(results.front().log,
                Contains(::testing::AllOf(HasSubstr("Recovering (1 of"), HasSubstr(cause))));
    const stand_in::NcclCounts counts = stand_in::TakeNcclCounts();
    EXPECT_EQ(counts.aborted, 2);
    EXPECT_EQ(counts.destroyed, 2);
  }
};

TEST_F(GpuSessionTest, CopiesThatDifferAreSavedIfTheyAreSmallAndOtherwiseRefused) {
  for (const size_t size : {size_t{10}, kSize}) {
    const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
      Floats own(size, 1);
      own.back() = static_cast<float>(job.rank());
      const GpuVector<float> state(stream, own);
      Scaffold scaffold(job);
      scaffold.AddVariable("state", state.view());
      Saver saver(scaffold, {.run_dir = folder_ / absl::StrCat("run-", size)});
      ThrowIfFailed(saver.Save(1));
      if (absl::Status saved = saver.Wait(); !saved.ok()) return saved;
      state.Write(Floats(size));
      EXPECT_OK(saver.Restore());
      EXPECT_EQ(state.Read(), own);
      return absl::OkStatus();
    });
    if (size < kSize) {
      EXPECT_THAT(results, AllEndWith(IsOk()));
    } else {
      EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kFailedPrecondition,
                                                "'state' differs between ranks 0 and 1")));
    }
  }
}

TEST_F(GpuSessionTest, AResumeNamesASettingOfNcclThatHasChanged) {
  const auto train_to = [&](int64_t step) {
    return OnGpus(2, [&](Job& job, const Stream& stream) {
      return Trainer(job, stream).Train(Options(step));
    });
  };
  EXPECT_THAT(train_to(1), AllEndWith(IsOk()));
  setenv("NCCL_ALGO", "Tree", 1);  // NOLINT(concurrency-mt-unsafe): no rank runs.
  const auto resumed = train_to(2);
  unsetenv("NCCL_ALGO");  // NOLINT(concurrency-mt-unsafe): likewise.
  EXPECT_THAT(resumed.front().log, Contains(HasSubstr("NCCL_ALGO was unset and is Tree")));
}

TEST_F(GpuSessionTest, GradientsAreCheckedUnlessBeginIsToldNotTo) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    const GpuVector<float> gradient(stream, Floats(10, NAN));
    GradientSync sync({gradient.view().spec()});
    sync.Begin(job.communicator());
    sync.SetReady(0, gradient.view());
    const GradientSync::Outcome outcome = sync.Finish().value();
    EXPECT_TRUE(outcome.checked && !outcome.finite);
    sync.Begin(job.communicator(), 1, /*check=*/false);
    sync.SetReady(0, gradient.view());
    EXPECT_FALSE(sync.Finish().value().checked);
    EXPECT_TRUE(std::isnan(gradient.Read().front()));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

TEST_F(GpuSessionTest, StepsAndASaveDoNotWaitForTheGpu) {
  std::latch held(2);
  std::latch queued(2);
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    Trainer trainer(job, stream);
    std::optional<stand_in::Hold> hold;
    ThrowIfFailed(trainer.Train(Options(7), [&](Step& step) {
      if (step.number() == 1) {
        ASSERT_TRUE(WaitUntil([&] { return HasCheckpoint(0); }));
        held.arrive_and_wait();
        hold.emplace();
      } else if (step.number() == 7) {
        queued.arrive_and_wait();
        EXPECT_FALSE(HasCheckpoint(4));
        hold.reset();
      }
    }));
    EXPECT_THAT(trainer.weights(), Each(Trainer::WeightAfter(7)));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));

  // The copy of step 4 was queued among updates that had not run.
  std::filesystem::remove_all(folder_ / "run/checkpoints/step-7");
  stand_in::TakeNcclCounts();
  EXPECT_THAT(OnGpus(2,
                     [&](Job& job, const Stream& stream) {
                       Trainer trainer(job, stream);
                       ThrowIfFailed(trainer.Train(Options(4)));
                       EXPECT_THAT(trainer.weights(), Each(Trainer::WeightAfter(4)));
                       return absl::OkStatus();
                     }),
              AllEndWith(IsOk()));
  const size_t with_restore = stand_in::TakeNcclCounts().bytes_sent;
  OnGpus(2, [](Job& /*job*/, const Stream& /*stream*/) { return absl::OkStatus(); });
  EXPECT_GE(with_restore - stand_in::TakeNcclCounts().bytes_sent, kSize * sizeof(float))
      << "Restored over NCCL.";
}

TEST_F(GpuSessionTest, AnErrorOfTheNetworkLeadsToANewCommunicatorAndTheSameWeights) {
  ExpectRecoveryFrom([](Job& job) { stand_in::CutNetwork(job.rank(), ncclSystemError); },
                     "NCCL failed to");
}

TEST_F(GpuSessionTest, SoDoesARetryableErrorOfAnOp) {
  ExpectRecoveryFrom([](Job&) { ThrowIfFailed(absl::UnavailableError("a hiccup")); }, "a hiccup");
}

TEST_F(GpuSessionTest, ASaveIsDroppedIfACollectiveBeforeItWasAborted) {
  std::latch saving(2);
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    return Trainer(job, stream).Train(Options(12), [&](Step& step) {
      if (step.number() == 4 && job.is_chief()) stand_in::CutNetwork(0, 0);
      if (step.number() != 5) return;
      saving.arrive_and_wait();
      throw std::runtime_error("the end");
    });
  });
  EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kUnknown, "the end")));
  EXPECT_TRUE(HasCheckpoint(0));
  EXPECT_FALSE(HasCheckpoint(4));
}

// An aborted kernel passes garbage on, so the peer's collective ends, and with no error.
TEST_F(GpuSessionTest, ASaveIsDroppedThoughOnlyOneRankKnowsOfTheAbort) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    const GpuVector values(stream, Floats(kSize, 1));
    Scaffold scaffold(job);
    scaffold.AddVariable("values", values.view());
    Saver saver(scaffold, {.run_dir = folder_ / "run"});
    if (job.rank() == 1) {
      stand_in::Launch(stream.get(), "a slow kernel", {}, [] {}, stand_in::HasAborted);
    }
    ThrowIfFailed(job.communicator().AllReduce(values.view()).Wait());
    ThrowIfFailed(saver.Save(1));
    if (job.rank() == 1) {
      EXPECT_FALSE(job.communicator().Broadcast(values.view(), /*root=*/9).Wait().ok());
    } else {
      EXPECT_THAT(values.Read(), Each(::testing::Gt(2)));
    }
    return saver.Wait();
  });
  EXPECT_THAT(results,
              AllEndWith(FailsWith(StatusCode::kInvalidArgument, "has not finished the step")));
  EXPECT_FALSE(HasCheckpoint(1));
}

TEST_F(GpuSessionTest, ASaveOutlivesAFailureOfTheNextStep) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    return Trainer(job, stream).Train(Options(12), [&](Step& step) {
      if (step.number() == 6 && job.is_chief()) throw std::runtime_error("the end");
    });
  });
  EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kUnknown, "the end")));
  EXPECT_TRUE(HasCheckpoint(4));
}

TEST_F(GpuSessionTest, AStickyErrorEndsTheJobWithNoRecovery) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    return Trainer(job, stream).Train(Options(12), [&](Step& step) {
      if (step.number() == 3 && job.is_chief()) stand_in::SetStickyError(cudaErrorIllegalAddress);
    });
  });
  stand_in::SetStickyError(cudaSuccess);
  EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kInternal, "Only a new process")));
  EXPECT_EQ(results.front().exit_code, 1);
  EXPECT_EQ(stand_in::TakeNcclCounts().started, 2);
}

// Both hosts wait inside CUDA, so only their GPUs know who holds up whom.
TEST_F(GpuSessionTest, AHungKernelIsBlamedOnItsRankAndTheOtherIsSetFree) {
  std::atomic<bool> chief_is_free = false;
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    return Trainer(job, stream).Train(Options(12), [&](Step& step) {
      if (step.number() == 2 && !job.is_chief()) {
        stand_in::Launch(
            stream.get(), "an endless loop", {}, [] {}, [&] { return +chief_is_free; });
      } else if (step.number() == 3) {
        job.set_hang_timeout(absl::Seconds(1));
        Check(cudaStreamSynchronize(stream.get()));
        chief_is_free = true;
      }
    });
  });
  EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kDeadlineExceeded, "rank 1 on ")));
  EXPECT_THAT(results.front().status.message(), HasSubstr("with its GPU computing"));
}

TEST_F(GpuSessionTest, ACollectiveThatNeverEndsTimesOutThoughTheHostsGoOn) {
  const auto results = OnGpus(2, [](Job& job, const Stream& stream) {
    job.set_hang_timeout(absl::Milliseconds(100));
    const GpuVector values(stream, Floats(8));
    stand_in::CutNetwork(job.rank(), 0);
    absl::Status status = job.communicator().AllReduce(values.view(), {.label = "mine"}).Wait();
    EXPECT_TRUE(WaitUntil([&] { return !(status = job.communicator().Barrier().Wait()).ok(); }));
    return status;
  });
  EXPECT_THAT(results, AllEndWith(FailsWith(StatusCode::kUnavailable,
                                            "NCCL has not finished an all-reduce (sum of 8 x F32) "
                                            "on the GPU for 'mine'")));
}

TEST_F(GpuSessionTest, AnAbortThatHangsEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fail = [&] {
    stand_in::ThisThread().abort_hangs = true;
    Job job = MakeSoloJob({.logger = MakeStderrLogger(0)});
    ThrowIfFailed(job.ChooseDevice());
    std::filesystem::remove_all(folder_.path());  // That of the process that is about to end.
    job.set_hang_timeout(absl::Milliseconds(1));
    const auto launch = [](ncclComm_t, cudaStream_t) { return absl::InternalError("the cause"); };
    job.communicator().CallNccl("a launch", {}, launch).Wait().IgnoreError();
  };
  EXPECT_EXIT(fail(), ::testing::ExitedWithCode(1), "NCCL has not let go of the GPU.*the cause");
}

TEST_F(GpuSessionTest, ARankOutOfInputStopsAllBeforeNcclHearsOfTheStep) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    Trainer trainer(job, stream);
    ThrowIfFailed(trainer.Train(Options(12), [&](Step& step) {
      if (step.number() == 6 && job.rank() == 1) ThrowIfFailed(EndOfInput());
    }));
    EXPECT_THAT(trainer.weights(), Each(Trainer::WeightAfter(5)));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
  EXPECT_TRUE(HasCheckpoint(5));
}

TEST_F(GpuSessionTest, GuardsFindWeightsThatDifferAndGradientsThatAreNotFinite) {
  const auto spoil_with = [](float value) {
    return OnGpus(2, [&](Job& job, const Stream& stream) {
      Trainer trainer(job, stream);
      return trainer.Train({.last_step = 5, .hooks = {ReplicaCheckHook({.steps = 1})}},
                           [&](Step& step) {
                             if (step.number() == 3 && job.rank() == 1) trainer.Overwrite(value);
                           });
    });
  };
  for (const RankResult& result : spoil_with(100)) {
    EXPECT_THAT(result.status.message(), HasSubstr("'weights' on rank 1 differs"));
  }
  EXPECT_THAT(spoil_with(NAN), AllEndWith(FailsWith(StatusCode::kInternal, "diverged in step 3")));
}

TEST_F(GpuSessionTest, MisuseIsAnErrorThatNcclNeverSees) {
  using Call = std::function<Work(Job&, const GpuVector<float>&)>;
  Floats on_host(2);
  const std::vector<std::pair<Call, std::string>> cases = {
      {[](Job& job, auto& v) { return job.communicator().AllReduce(v.view(0, 4 + job.rank())); },
       "but rank 1 is in an all-reduce (sum of 5 x F32) on the GPU"},
      {[](Job& job, auto& v) {
         const size_t cut = 3 + job.rank();
         return job.communicator().AllReduce(std::vector{v.view(0, cut), v.view(cut, 8 - cut)});
       },
       "the tensors of ranks 0 and 1 differ in size"},
      {[&](Job& job, auto& v) {
         return job.communicator().AllReduce(job.is_chief() ? TensorView(on_host) : v.view(0, 2));
       },
       "Ranks disagree"},
      {[&](Job& job, auto& v) {
         return job.communicator().Broadcast(std::vector<TensorView>{v.view(), on_host});
       },
       "some of its tensors are the host's"},
      {[](Job& job, auto& v) {
         return job.communicator().AllReduce({v.data(), {DType::kI16, {2}}, v.view().gpu()});
       },
       "NCCL cannot reduce 16-bit integers"},
      {[](Job& job, auto& v) {
         return job.communicator().AllReduce({v.data(), v.view().spec(), OnGpu{.device = 3}});
       },
       "its memory is on GPU 3, and this rank's is GPU "}};
  OnGpus(2, [](Job& /*job*/, const Stream& /*stream*/) { return absl::OkStatus(); });
  const int groups_of_trial = stand_in::TakeNcclCounts().groups;
  for (const auto& [call, text] : cases) {
    const auto results = OnGpus(2, [&call](Job& job, const Stream& stream) {
      const GpuVector values(stream, Floats(8));
      return call(job, values).Wait();
    });
    for (const RankResult& result : results) EXPECT_THAT(result.status.message(), HasSubstr(text));
    EXPECT_EQ(stand_in::TakeNcclCounts().groups, groups_of_trial);
  }
}

TEST_F(GpuSessionTest, GpuMemoryInAJobWithoutGpusIsAnError) {
  Job job = MakeSoloJob();
  const Stream stream;
  const GpuVector values(stream, Floats(8));
  Scaffold scaffold(job);
  scaffold.AddVariable("values", values.view());
  EXPECT_THAT(Saver(scaffold, {.run_dir = folder_ / "run"}).Save(0),
              FailsWith(StatusCode::kFailedPrecondition, "Call Job::ChooseDevice"));
  EXPECT_THAT(job.communicator().AllReduce(values.view()).Wait(),
              FailsWith(StatusCode::kInvalidArgument, "Call Job::ChooseDevice"));
  EXPECT_THAT(Histogram::Of(values.view()), FailsWith(StatusCode::kInvalidArgument, "on a GPU"));
}

}  // namespace
}  // namespace convoy::test

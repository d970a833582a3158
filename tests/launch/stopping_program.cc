// Counts to 40 in one of the ways that people write a loop. In a fresh run its last rank gets
// SIGTERM in step 15. The chief prints where it starts and where it ends.
// Usage: stopping_program LOOP
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/time/clock.h"
#include "convoy/hooks/monitored_training_session.h"
#include "core/internal/macros.h"

namespace {

constexpr int64_t kLastStep = 40;

class Counter {
 public:
  explicit Counter(convoy::Job& job) : job_(job), scaffold_(job) {
    scaffold_.AddVariable("count", count_);
  }

  // It saves every 20 steps. With `asks` it also saves on request.
  absl::Status SaverLoop(bool asks, int signal = SIGTERM) {
    convoy::Saver saver(scaffold_, {.run_dir = job_.run_dir()});
    CONVOY_RETURN_IF_ERROR(saver.Restore().status());
    Say("from");
    while (count_ < kLastStep) {
      Count(signal);
      if (count_ % 20 != 0 && !(asks && saver.SaveRequested())) continue;
      CONVOY_RETURN_IF_ERROR(saver.Save(count_));
    }
    return saver.Wait();
  }

  absl::Status SaverLoopThatSavesTooLate() {
    convoy::Saver saver(scaffold_, {.run_dir = job_.run_dir()});
    CONVOY_RETURN_IF_ERROR(saver.Restore().status());
    while (true) Count();
  }

  // It counts only the saves that it is asked for.
  absl::Status SaverLoopOnRequest() {
    convoy::Saver saver(scaffold_, {.run_dir = job_.run_dir()});
    CONVOY_RETURN_IF_ERROR(saver.Restore().status());
    while (true) {
      if (saver.SaveRequested()) CONVOY_RETURN_IF_ERROR(saver.Save(++count_));
      absl::SleepFor(absl::Milliseconds(5));
    }
  }

  // Its save fails, since a user's file is in the way.
  absl::Status SaverThatIsNotWaitedFor() {
    convoy::Saver saver(scaffold_, {.run_dir = job_.run_dir()});
    std::filesystem::create_directories(job_.run_dir() / "checkpoints/step-1/notes");
    return saver.Save(1);
  }

  absl::Status SaverThatOutlivesTheJob() {
    convoy::Saver saver(scaffold_, {.run_dir = job_.run_dir()});
    job_.Finish(saver.Save(2));
    return absl::OkStatus();
  }

  absl::Status Session() {
    return convoy::Train(scaffold_, AddStep(), {.last_step = kLastStep, .show_progress = false});
  }

  absl::Status SessionWithAnOpThatReturnsPreempted() {
    const auto step = scaffold_.AddTrainOp("count", [this](convoy::Step& /*step*/) {
      if (++count_ == 15) convoy::ThrowIfFailed(convoy::Preempted());
    });
    return convoy::Train(scaffold_, step, {.last_step = kLastStep, .show_progress = false});
  }

  absl::Status SessionThatLingers() {
    const absl::Status trained = Session();
    Say("lingers at");
    absl::SleepFor(absl::Hours(1));
    return trained;
  }

  absl::Status SessionThatNeverStarts() {
    scaffold_.startup().init_fn = [](convoy::Scaffold& /*scaffold*/, convoy::Session& /*session*/) {
      kill(getpid(), SIGTERM);
      absl::SleepFor(absl::Hours(1));
      return absl::OkStatus();
    };
    return Session();
  }

  absl::Status RawSession() {
    const convoy::AnyOp step = AddStep();
    CONVOY_ASSIGN_OR_RETURN(const auto session, convoy::SessionManager(scaffold_).CreateSession());
    while (true) CONVOY_RETURN_IF_ERROR(session->Run({.fetches = {step}}).status());
  }

  // As a search over hyperparameters does, in a directory that is not the whole job's.
  absl::Status SaversThatCleanUp(const std::filesystem::path& scratch) {
    for (int trial = 0; trial < 10; ++trial) {
      {
        convoy::Saver saver(scaffold_, {.run_dir = scratch});
        CONVOY_RETURN_IF_ERROR(saver.Save(trial));
        while (!std::filesystem::exists(scratch / "status.json")) {
          absl::SleepFor(absl::Milliseconds(1));
        }
      }
      // The status may be written meanwhile.
      std::error_code error;
      do {
        std::filesystem::remove_all(scratch, error);
      } while (error);
    }
    return absl::OkStatus();
  }

  void Say(const char* what) const {
    if (job_.is_chief()) std::cout << what << ' ' << count_ << '\n' << std::flush;
  }

 private:
  void Count(int signal = SIGTERM) {
    // Sent to this thread, so that the handler has run when the call returns.
    if (++count_ == 15 && job_.rank() == job_.size() - 1) std::ignore = std::raise(signal);
    absl::SleepFor(absl::Milliseconds(1));
  }
  convoy::AnyOp AddStep() {
    return scaffold_.AddTrainOp("count", [this](convoy::Step& /*step*/) { Count(); });
  }

  convoy::Job& job_;
  convoy::Scaffold scaffold_;
  int64_t count_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return convoy::Main([&](convoy::Job& job) {
    Counter counter(job);
    const std::map<std::string, std::function<absl::Status()>> loops = {
        {"saver", [&] { return counter.SaverLoop(/*asks=*/false); }},
        {"saver-asks", [&] { return counter.SaverLoop(/*asks=*/true); }},
        {"saver-usr2", [&] { return counter.SaverLoop(/*asks=*/true, SIGUSR2); }},
        {"saver-too-late", [&] { return counter.SaverLoopThatSavesTooLate(); }},
        {"saver-on-request", [&] { return counter.SaverLoopOnRequest(); }},
        {"saver-unheard", [&] { return counter.SaverThatIsNotWaitedFor(); }},
        {"saver-outlives", [&] { return counter.SaverThatOutlivesTheJob(); }},
        {"savers-clean-up", [&] { return counter.SaversThatCleanUp(arguments.at(1)); }},
        {"session", [&] { return counter.Session(); }},
        {"session-op", [&] { return counter.SessionWithAnOpThatReturnsPreempted(); }},
        {"session-lingers", [&] { return counter.SessionThatLingers(); }},
        {"session-never-starts", [&] { return counter.SessionThatNeverStarts(); }},
        {"raw-session", [&] { return counter.RawSession(); }}};
    absl::Status status = loops.at(arguments.at(0))();
    counter.Say("to");
    return status;
  });
}

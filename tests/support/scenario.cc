#include "tests/support/scenario.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convoy::test {

std::string Outcome(const absl::Status& status) {
  if (IsEndOfInput(status)) return "EndOfInput";
  return status.ok() ? "ok" : absl::StatusCodeToString(status.code());
}

class ScenarioTest::RecordingHook final : public Hook {
 public:
  RecordingHook(ScenarioTest& test, std::string name, bool quiet, Reaction reaction)
      : test_(test), name_(std::move(name)), quiet_(quiet), reaction_(std::move(reaction)) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    if (!quiet_) test_.Record(name_ + ".begin");
    return absl::OkStatus();
  }
  absl::Status AfterCreateSession(HookContext& c) override { return Note("created", c); }
  absl::Status BeforeRun(BeforeRunContext& c) override { return Note("before", c); }
  absl::Status AfterRun(AfterRunContext& c) override { return Note("after", c); }
  absl::Status End(HookContext& c) override { return Note("end", c); }

 private:
  absl::Status Note(const std::string& callback, HookContext& context) {
    if (!name_.empty() && (!quiet_ || callback == "end")) test_.Record(name_ + "." + callback);
    return reaction_ ? reaction_(callback, context) : absl::OkStatus();
  }

  ScenarioTest& test_;
  const std::string name_;
  const bool quiet_;
  const Reaction reaction_;
};

ScenarioTest::ScenarioTest() {
  train_ = scaffold_.AddTrainOp("train", [this](Step& step) -> absl::StatusOr<int64_t> {
    const absl::Status& failure = failing_attempts_[++attempts_];
    Record(failure.ok() ? "step" : "step " + Outcome(failure));
    if (!failure.ok()) return failure;
    return step.number();
  });
  scaffold_.startup().local_init_op = scaffold_.AddOp("create", [this] { Record("create"); });
  AddQuietHook("", [this](const std::string& callback, HookContext& context) {
    const std::scoped_lock lock(mutex_);
    if (callback == "created") open_session_ = context.session().shared_from_this();
    return absl::OkStatus();
  });
}

void ScenarioTest::Record(const std::string& event) {
  const std::scoped_lock lock(mutex_);
  if (open_session_ && open_session_->ShouldStop()) {
    events_.emplace_back("close");
    open_session_.reset();
  }
  events_.push_back(event);
}

std::string ScenarioTest::Events() {
  const std::scoped_lock lock(mutex_);
  return absl::StrJoin(events_, ", ");
}

void ScenarioTest::AddHook(const std::string& name, Reaction reaction) {
  options_.hooks.push_back(
      std::make_shared<RecordingHook>(*this, name, false, std::move(reaction)));
}

void ScenarioTest::AddQuietHook(const std::string& name, Reaction reaction) {
  options_.hooks.push_back(std::make_shared<RecordingHook>(*this, name, true, std::move(reaction)));
}

void ScenarioTest::AddWaitingThread() {
  AddQuietHook("", [this](const std::string& callback, HookContext& context) {
    if (callback != "created") return absl::OkStatus();
    context.coordinator().StartThread("waiting", [this](Coordinator& coordinator) {
      coordinator.WaitForStop();
      Record("thread.exit");
      return absl::OkStatus();
    });
    return absl::OkStatus();
  });
}

void ScenarioTest::AddThreadThatFailsAfterStepOne(const absl::Status& error) {
  const auto fail = [code = error.code(), ends = IsEndOfInput(error)](Coordinator&) {
    return ends ? EndOfInput() : absl::Status(code, "from the thread");
  };
  AddQuietHook("", [this, fail](const std::string& callback, HookContext& context) {
    if (callback == "after" && attempts_ == 1) {
      context.coordinator().StartThread("failing", fail);
      context.coordinator().WaitForStop();
      Record("thread fails");
    }
    return absl::OkStatus();
  });
}

std::shared_ptr<Saver> ScenarioTest::UseSaver() {
  options_.manager.saver = std::make_shared<Saver>(scaffold_, SaverOptions{run_dir_.path()});
  return options_.manager.saver;
}

void ScenarioTest::SaveCheckpoint(int64_t step) {
  Saver saver(scaffold_, {run_dir_.path()});
  ASSERT_OK(saver.Save(step));
  ASSERT_OK(saver.Wait());
}

std::vector<int64_t> ScenarioTest::StepsOnDisk() const {
  std::vector<int64_t> steps;
  for (const auto& entry : std::filesystem::directory_iterator(run_dir_ / "checkpoints")) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-")) steps.push_back(std::stoll(name.substr(5)));
  }
  std::ranges::sort(steps);
  return steps;
}

void ScenarioTest::RunOnce(SessionInterface& session, const Op<int64_t>& op) {
  const absl::StatusOr<int64_t> value = session.Run(op);
  Record(value.ok() ? absl::StrCat("run -> ", *value) : "run " + Outcome(value.status()));
}

void ScenarioTest::Loop(int limit, std::optional<Op<int64_t>> op) {
  const Op<int64_t> looped = std::move(op).value_or(train_);
  absl::StatusOr<RecoverableSession> session = RecoverableSession::Create(scaffold_, options_);
  for (int runs = 0; session.ok() && runs < limit && !session->ShouldStop(); ++runs) {
    RunOnce(*session, looped);
  }
  Record("loop " + Outcome(session.ok() ? session->Close() : session.status()));
}

}  // namespace convoy::test

#include "convoy/session_manager/session.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "collectives/engine.h"
#include "core/crc32c.h"
#include "core/errors.h"
#include "core/macros.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"
#include "session_manager/metric_source.h"
#include "session_manager/no_collectives.h"
#include "session_manager/run_plan.h"

namespace convoy {

const Graph& SessionInterface::graph() const { return raw().graph_; }
const std::string& SessionInterface::target() const { return raw().target_; }
int64_t SessionInterface::global_step() const { return raw().global_step_; }

bool GoesBackToInitialState(const Session& session) { return session.goes_back_to_initial_state_; }

std::shared_ptr<Session> Session::Create(Scaffold& scaffold) {
  return std::shared_ptr<Session>(new Session(scaffold));
}

Session::Session(Scaffold& scaffold)
    : job_(scaffold.job()),
      runtime_(RuntimeOf(job_).shared_from_this()),
      graph_(scaffold.graph_),
      listeners_(scaffold.listeners_),
      target_(absl::StrCat("rank ", job_.rank(), " of ", job_.size(), " on ", job_.host())),
      freeze_(scaffold.freeze_.lock()) {
  if (!freeze_) scaffold.freeze_ = freeze_ = std::make_shared<std::monostate>();
}

absl::Status Session::Close() {
  if (closed_.exchange(true)) return absl::OkStatus();
  freeze_.reset();
  runtime_->vitals().set_training(false);
  return absl::OkStatus();
}

absl::StatusOr<Values> Session::DoRun(const detail::Request& request) {
  if (closed_) return absl::FailedPreconditionError("The session is closed. Make a new one.");
  CONVOY_ASSIGN_OR_RETURN(const RunPlan plan, PlanRun(graph_, request));
  if (!plan.is_step) return Evaluate(plan, request, nullptr);

  if (in_step_.exchange(true)) {
    return absl::FailedPreconditionError(
        "A step is already under way. Run training ops from one thread, and not from an op.");
  }
  const auto start = std::chrono::steady_clock::now();
  absl::StatusOr<Values> values = RunStep(plan, request);
  if (values.ok()) runtime_->vitals().AddStepTime(std::chrono::steady_clock::now() - start);
  in_step_ = false;
  return values;
}

absl::StatusOr<Values> Session::RunStep(const RunPlan& plan, const detail::Request& request) {
  Step step(job_, global_step_ + 1);
  runtime_->activity().AdoptThread();
  runtime_->vitals().set_training(true);
  runtime_->set_step(step.number());
  CollectiveEngine& engine = EngineOf(step.communicator());
  const uint64_t collectives_before = engine.started();

  absl::StatusOr<Values> values = CatchExceptions([&]() -> absl::StatusOr<Values> {
    CONVOY_RETURN_IF_ERROR(runtime_->failure()->reason());
    for (const auto& listener : listeners_) listener->StepBegins(step);
    CONVOY_ASSIGN_OR_RETURN(Values computed, Evaluate(plan, request, &step));
    for (const auto& listener : listeners_) listener->OpsEnd(step);
    return computed;
  });
  // Only a collective tells this rank that another has run out of input, so a step needs one.
  if (values.ok() && job_.size() > 1 && engine.started() == collectives_before) {
    if (absl::Status met = step.communicator().Barrier("a step").Wait(); !met.ok()) values = met;
  }

  // The other ranks hear first: the listeners may have collectives to wait for.
  if (IsEndOfInput(values.status())) {
    if (absl::Status told = engine.Withdraw(); !told.ok()) values = told;
    runtime_->set_step(global_step_);
  }
  if (!values.ok() && !IsEndOfInput(values.status())) {
    values = runtime_->Locate(values.status());
    runtime_->ReportFailure(values.status());
  }
  for (const auto& listener : listeners_) listener->StepEnds(values.ok());
  if (values.ok()) {
    global_step_ = step.number();
    last_step_ = std::move(step);
  }
  return values;
}

void Session::BeginHook(absl::string_view caller, absl::string_view method,
                        int64_t occasion) const {
  const std::array<int64_t, 2> moment = {global_step_, occasion};
  const auto bytes = [](const auto& range) {
    return std::as_bytes(std::span(range.data(), range.size()));
  };
  const uint64_t who = Crc32c(bytes(method), Crc32c(bytes(caller)));
  const uint64_t key = (who << 32U) | Crc32c(bytes(moment));
  for (const auto& listener : listeners_) listener->HookBegins(key);
}

absl::Status Session::EndHooks() const {
  return CatchExceptions([this] {
    for (const auto& listener : listeners_) listener->HooksEnd();
  });
}

absl::StatusOr<Values> Session::Evaluate(const RunPlan& plan, const detail::Request& request,
                                         Step* step) const {
  PerOp<detail::Value> computed(graph_.size());
  for (const Feed& feed : request.feeds) computed[NodeOf(feed.op()).index] = feed.value_;

  PerOp<const detail::Value*> inputs;
  for (const size_t index : plan.order) {
    const detail::Node& node = NodeOf(graph_[index]);
    inputs.clear();
    for (const size_t input : node.inputs) inputs.push_back(&computed[input]);
    const ActivityScope scope(runtime_->activity(), Activity::kOp, node.name);
    const MetricSource source(step, node.name);
    std::optional<NoCollectives> alone;
    if (std::ranges::count(plan.lone, index) > 0) {
      alone.emplace(job_,
                    "only a hook that runs on the chief alone fetches this op, so the other ranks "
                    "would never join a collective. Give the hook to every rank.");
    }
    if (step != nullptr) ++step->ops_begun_;
    const bool is_for_hooks = std::ranges::count(plan.for_hooks, index) > 0;
    auto value = CatchExceptions([&] {
      if (is_for_hooks) BeginHook(node.name, "op", /*occasion=*/0);
      return node.compute(step, {inputs.data(), inputs.size()});
    });
    if (is_for_hooks) CONVOY_RETURN_IF_ERROR(EndHooks());
    if (!value.ok()) return runtime_->Locate(value.status(), absl::StrCat("op '", node.name, "'"));
    computed[index] = *std::move(value);
    if (step != nullptr && node.trains && !step->loss_op_) {
      step->loss_op_ = graph_[index];
      step->loss_ = computed[index];
    }
  }

  Values values;
  for (const AnyOp& op : request.fetches)
    values.values_.emplace_back(op, computed[NodeOf(op).index]);
  for (const AnyOp& op : request.lone_fetches) {
    values.values_.emplace_back(op, computed[NodeOf(op).index]);
  }
  return values;
}

}  // namespace convoy

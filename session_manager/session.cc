#include "convoy/session_manager/session.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/no_collectives.h"
#include "core/internal/crc32c.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/kept_values.h"
#include "session_manager/internal/metric_source.h"
#include "session_manager/internal/parts.h"
#include "session_manager/internal/run_plan.h"
#include "session_manager/internal/scaffold_contents.h"
#include "session_manager/internal/session_contents.h"

namespace convoy {

const Graph& SessionInterface::graph() const { return raw().contents().graph; }
const std::string& SessionInterface::target() const { return raw().contents().target; }
int64_t SessionInterface::global_step() const { return raw().contents().global_step; }

std::optional<int64_t> Session::restored_step() const { return contents_->restored_step; }
std::shared_ptr<Saver> Session::saver() const { return contents_->saver.lock(); }

std::shared_ptr<Session> Session::Create(Scaffold& scaffold) {
  return std::shared_ptr<Session>(new Session(scaffold));
}

Session::Session(Scaffold& scaffold)
    : job_(scaffold.job()),
      services_(job_.services().shared_from_this()),
      contents_(new SessionContents{
          .graph = scaffold.contents().graph,
          .listeners = scaffold.contents().listeners,
          .target = absl::StrCat("rank ", job_.rank(), " of ", job_.size(), " on ", job_.host()),
          .before_save = scaffold.contents().before_save}),
      freeze_(scaffold.contents().freeze.lock()) {
  if (!freeze_) scaffold.contents().freeze = freeze_ = std::make_shared<std::monostate>();
}

absl::Status Session::Close() {
  if (closed_.exchange(true)) return absl::OkStatus();
  freeze_.reset();
  services_->vitals().set_training(false);
  return CatchExceptions([this] {
    for (const auto& listener : contents_->listeners) listener->SessionEnds();
  });
}

absl::StatusOr<Values> Session::DoRun(const detail::Request& request) {
  if (closed_) return absl::FailedPreconditionError("The session is closed. Make a new one.");
  CONVOY_ASSIGN_OR_RETURN(const RunPlan plan, PlanRun(contents_->graph, request));
  if (!plan.is_step) return Evaluate(plan, request, nullptr);

  if (in_step_.exchange(true)) {
    return absl::FailedPreconditionError(
        "A step is already under way. Run training ops from one thread, and not from an op.");
  }
  const auto start = std::chrono::steady_clock::now();
  absl::StatusOr<Values> values = RunStep(plan, request);
  if (values.ok()) services_->vitals().AddStepTime(std::chrono::steady_clock::now() - start);
  in_step_ = false;
  return values;
}

absl::StatusOr<Values> Session::RunStep(const RunPlan& plan, const detail::Request& request) {
  Step step(job_, contents_->global_step + 1);
  services_->activity().AdoptThread();
  services_->vitals().set_training(true);
  services_->set_step(step.number());
  CollectiveServices& collectives = step.communicator().services();
  const uint64_t collectives_before = collectives.started();

  absl::StatusOr<Values> values = CatchExceptions([&]() -> absl::StatusOr<Values> {
    CONVOY_RETURN_IF_ERROR(services_->failure()->reason());
    for (const auto& listener : contents_->listeners) listener->StepBegins(step);
    CONVOY_ASSIGN_OR_RETURN(Values computed, Evaluate(plan, request, &step));
    for (const auto& listener : contents_->listeners) listener->OpsEnd(step);
    if (job_.gpu()) step.record().loss = AsGpuScalarIfPossible(step, step.record().loss);
    return computed;
  });
  // A rank learns only through a collective that another has run out of input, so every step needs
  // at least one.
  if (values.ok() && job_.size() > 1 && collectives.started() == collectives_before) {
    if (absl::Status met = step.communicator().Barrier("a step").Wait(); !met.ok()) values = met;
  }

  // Tell the other ranks before calling the listeners, which may wait for unfinished collectives.
  if (IsEndOfInput(values.status())) {
    if (absl::Status told = collectives.Withdraw(); !told.ok()) values = told;
    services_->set_step(global_step());
  }
  if (!values.ok() && !IsEndOfInput(values.status())) {
    values = services_->Locate(values.status(), "");
    services_->ReportFailure(values.status());
  }
  for (const auto& listener : contents_->listeners) listener->StepEnds(values.ok());
  if (values.ok()) {
    contents_->global_step = step.number();
    last_step_ = std::move(step);
  }
  return values;
}

void SessionContents::BeginHook(absl::string_view caller, absl::string_view method,
                                int64_t occasion) const {
  const std::array<int64_t, 2> moment = {global_step, occasion};
  const auto bytes = [](const auto& range) {
    return std::as_bytes(std::span(range.data(), range.size()));
  };
  const uint64_t who = Crc32c(bytes(method), Crc32c(bytes(caller)));
  const uint64_t key = (who << 32U) | Crc32c(bytes(moment));
  for (const auto& listener : listeners) listener->HookBegins(key);
}

absl::Status SessionContents::EndHooks() const {
  return CatchExceptions([this] {
    for (const auto& listener : listeners) listener->HooksEnd();
  });
}

absl::StatusOr<Values> Session::Evaluate(const RunPlan& plan, const detail::Request& request,
                                         Step* step) const {
  PerOp<detail::Value> computed(contents_->graph.size());
  for (const Feed& feed : request.feeds) computed[feed.op().node().index] = feed.value();

  PerOp<const detail::Value*> inputs;
  for (const size_t index : plan.order) {
    const detail::Node& node = contents_->graph[index].node();
    inputs.clear();
    for (const size_t input : node.inputs) inputs.push_back(&computed[input]);
    const ActivityScope scope(services_->activity(), Activity::kOp, node.name);
    const MetricSource source(step, node.name);
    std::optional<NoCollectives> alone;
    if (std::ranges::count(plan.lone, index) > 0) {
      alone.emplace(job_.communicator(),
                    "only a hook that runs on the chief alone fetches this op, so the other ranks "
                    "would never join a collective. Give the hook to every rank.");
    }
    if (step != nullptr) ++step->record().ops_begun;
    const bool is_for_hooks = std::ranges::count(plan.for_hooks, index) > 0;
    auto value = CatchExceptions([&] {
      if (is_for_hooks) contents_->BeginHook(node.name, "op", /*occasion=*/0);
      return node.compute(step, {inputs.data(), inputs.size()});
    });
    if (is_for_hooks) CONVOY_RETURN_IF_ERROR(contents_->EndHooks());
    if (!value.ok()) return services_->Locate(value.status(), absl::StrCat("op '", node.name, "'"));
    computed[index] = *std::move(value);
    if (step != nullptr && node.trains && !step->loss_op()) {
      step->record().loss_op = contents_->graph[index];
      step->record().loss = computed[index];
      TakeLossFromParts(*step);
    }
  }

  Values values;
  for (const AnyOp& op : request.fetches) values.Add(op, computed[op.node().index]);
  for (const AnyOp& op : request.lone_fetches) {
    values.Add(op, computed[op.node().index]);
  }
  return values;
}

}  // namespace convoy

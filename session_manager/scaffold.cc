#include "convoy/session_manager/scaffold.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "convoy/collectives/gradient_sync.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"
#include "session_manager/run_plan.h"

namespace convoy {
namespace {

class Variable final : public State {
 public:
  Variable(TensorView memory, WriteOptions options)
      : memory_(std::move(memory)), options_(options) {}

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("", memory_, options_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    reader.Read("", memory_);
    return absl::OkStatus();
  }

 private:
  TensorView memory_;
  WriteOptions options_;
};

}  // namespace

const Graph& GraphOf(const Scaffold& scaffold) { return scaffold.graph_; }

const std::vector<detail::NamedState>& StatesOf(const Scaffold& scaffold) {
  return scaffold.states_;
}

const std::vector<std::shared_ptr<StepListener>>& ListenersOf(const Scaffold& scaffold) {
  return scaffold.listeners_;
}

std::map<std::string, std::string>& SettingsOf(Scaffold& scaffold) { return scaffold.settings_; }

void AddSyncSettings(Scaffold& scaffold, const std::string& model,
                     const GradientSyncOptions& options, bool sharded) {
  const auto set = [&](const char* name, std::string value) {
    SettingsOf(scaffold)[absl::StrCat(name, " of '", model, "'")] = std::move(value);
  };
  set("wire_dtype", options.wire_dtype ? std::string(DTypeName(*options.wire_dtype)) : "unset");
  set("bucket_bytes", absl::StrCat(options.bucket_bytes));
  set("optimizer", sharded ? "sharded" : "whole");
}

void Scaffold::AddState(std::string name, std::shared_ptr<State> state) {
  const std::string what = absl::StrCat("state '", name, "'");
  if (!MayAdd(what)) return;
  if (name.empty() || !state) {
    Refuse(what, "it needs a name and an object.");
  } else if (std::ranges::count(states_, name, &detail::NamedState::name) > 0) {
    Refuse(what, "the name is taken. Give each state its own.");
  } else {
    states_.push_back({.name = std::move(name), .state = std::move(state)});
  }
}

void Scaffold::AddVariable(std::string name, const TensorView& variable,
                           const WriteOptions& options) {
  AddState(std::move(name), std::make_shared<Variable>(variable, options));
}

void Scaffold::AddStepListener(std::shared_ptr<StepListener> listener) {
  if (!listener) return Refuse("a step listener", "it is null.");
  if (MayAdd("a step listener")) listeners_.push_back(std::move(listener));
}

void Scaffold::Register(detail::Node node, const std::vector<AnyOp>& inputs, AnyOp& handle) {
  const std::string what = absl::StrCat("op '", node.name, "'");
  if (!MayAdd(what)) return;
  if (std::ranges::any_of(graph_, [&](const AnyOp& op) { return NodeOf(op).name == node.name; })) {
    Refuse(what, "the name is taken. Give each op its own.");
    return;
  }
  for (const AnyOp& input : inputs) {
    if (!Contains(graph_, input)) {
      Refuse(what, absl::StrCat("its input '", input.name(), "' is no op of this scaffold."));
      return;
    }
    node.inputs.push_back(NodeOf(input).index);
  }
  node.index = graph_.size();
  handle.node_ = std::make_shared<const detail::Node>(std::move(node));
  graph_.push_back(handle);
}

bool Scaffold::MayAdd(const std::string& what) {
  if (freeze_.expired()) return true;
  Refuse(what, "a session is open. Add it before the session is made, or in a hook's Begin.");
  return false;
}

void Scaffold::Refuse(const std::string& what, const std::string& why) {
  RuntimeOf(job_).ReportFailure(
      absl::InvalidArgumentError(absl::StrCat("Cannot add ", what, " to the scaffold: ", why)));
}

}  // namespace convoy

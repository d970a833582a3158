#include "session_manager/scaffold_additions.h"

#include <algorithm>
#include <span>

namespace convoy {

ScaffoldAdditions::ScaffoldAdditions(Scaffold& scaffold)
    : scaffold_(scaffold),
      ops_before_(scaffold.graph_.size()),
      states_before_(scaffold.states_.size()),
      listeners_before_(scaffold.listeners_.size()),
      ops_after_(ops_before_) {}

void ScaffoldAdditions::Stop() {
  ops_after_ = scaffold_.graph_.size();
  const auto states = std::span(scaffold_.states_).subspan(states_before_);
  states_.assign(states.begin(), states.end());
  const auto listeners = std::span(scaffold_.listeners_).subspan(listeners_before_);
  listeners_.assign(listeners.begin(), listeners.end());
}

ScaffoldAdditions::~ScaffoldAdditions() {
  // Ops are known by their place, so they can go only while they are the last.
  if (scaffold_.graph_.size() == ops_after_) scaffold_.graph_.resize(ops_before_);
  std::erase_if(scaffold_.states_, [this](const detail::NamedState& state) {
    return std::ranges::count(states_, state.name, &detail::NamedState::name) > 0;
  });
  std::erase_if(scaffold_.listeners_, [this](const std::shared_ptr<StepListener>& listener) {
    return std::ranges::count(listeners_, listener) > 0;
  });
}

}  // namespace convoy

#pragma once

#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "convoy/session_manager/op.h"

namespace convoy {

bool Contains(const Graph& graph, const AnyOp& op);

// A list with at most an item for each op. Up to this size of graph a run allocates nothing.
template <typename T>
using PerOp = absl::InlinedVector<T, 32>;

struct RunPlan {
  PerOp<size_t> order;      // The ops to compute, each after its inputs.
  PerOp<size_t> lone;       // Those among them that only lone fetches need.
  PerOp<size_t> for_hooks;  // Those among them that only hooks need, on one rank or on all.
  bool is_step = false;
};

// Checks the arguments, and finds the ops that the fetches need and no feed replaces.
absl::StatusOr<RunPlan> PlanRun(const Graph& graph, const detail::Request& request);

// The same checks, for a run that is made later. Returns whether it is a step.
absl::StatusOr<bool> IsStep(const Graph& graph, const RunArgs& args);

}  // namespace convoy

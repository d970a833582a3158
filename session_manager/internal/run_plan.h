// Works out which ops of a graph a run must compute, and in what order. It involves no other rank.
#pragma once

#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "convoy/session_manager/op.h"

namespace convoy {

bool Contains(const Graph& graph, const AnyOp& op);

// A list with at most one item for each op. With a graph of up to 32 ops, it does not allocate.
template <typename T>
using PerOp = absl::InlinedVector<T, 32>;

struct RunPlan {
  PerOp<size_t> order;      // The ops to compute, each after its inputs.
  PerOp<size_t> lone;       // The ops in `order` that only Request::lone_fetches need.
  PerOp<size_t> for_hooks;  // The ops in `order` that only hooks need, on one rank or on all.
  bool is_step = false;
};

// Validates the request, and finds the ops that the fetches depend on and that no feed replaces.
absl::StatusOr<RunPlan> PlanRun(const Graph& graph, const detail::Request& request);

// Validates `args` as PlanRun does, and returns whether a run with them would be a training step.
absl::StatusOr<bool> IsStep(const Graph& graph, const RunArgs& args);

}  // namespace convoy

#pragma once

#include <vector>

#include "convoy/session_manager/op.h"

namespace convoy {

bool Contains(const Graph& graph, const AnyOp& op);

struct RunPlan {
  std::vector<size_t> order;  // The ops to compute, each after its inputs.
  std::vector<size_t> lone;   // Those among them that only lone fetches need.
  bool is_step = false;
};

// Checks the arguments, and finds the ops that the fetches need and no feed replaces.
absl::StatusOr<RunPlan> PlanRun(const Graph& graph, const RunArgs& args);

}  // namespace convoy

// Everything that a program has asked to have saved, and the names that it gets in a checkpoint.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/session_manager/state.h"

namespace convoy {

struct NamedState {
  std::string name;
  std::shared_ptr<State> state;
};

struct StateList {
  std::vector<NamedState> states;  // In the order in which they were added.
  // The names of states that a checkpoint may have although the program has not, such as that of an
  // option which is now off.
  std::vector<std::string> dropped;
  // The program's settings that the bits of a run depend on, in words and by name. A checkpoint
  // records them, and a resume warns of those that have changed.
  std::map<std::string, std::string> settings;
};

// The name in a checkpoint of the tensor that the state `state` calls `name`.
inline std::string JoinNames(absl::string_view state, absl::string_view name) {
  return absl::StrCat(state, name.empty() ? "" : "/", name);
}

// Whether the program or the checkpoint may lack the tensor.
inline bool IsOptional(const std::string& name) { return name.starts_with("optional/"); }

// Where convoy keeps what the program gave at the start, which a warm start has no use for.
inline constexpr absl::string_view kGivenValuesPrefix = "optional/given/";

}  // namespace convoy

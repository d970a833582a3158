// Removes what hooks have added to a scaffold, when their session is closed.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "session_manager/internal/scaffold_contents.h"

namespace convoy {

// Records the ops, states and listeners that are added to a scaffold between this object's
// construction and Stop. The destructor removes them again. The scaffold must outlive this object.
class ScaffoldAdditions {
 public:
  explicit ScaffoldAdditions(Scaffold& scaffold);
  ScaffoldAdditions(const ScaffoldAdditions&) = delete;
  ScaffoldAdditions& operator=(const ScaffoldAdditions&) = delete;
  ~ScaffoldAdditions();

  void Stop();

 private:
  ScaffoldContents& scaffold_;
  const size_t ops_before_;
  const size_t states_before_;
  const size_t listeners_before_;
  size_t ops_after_;
  std::vector<NamedState> states_;
  std::vector<std::shared_ptr<StepListener>> listeners_;
};

}  // namespace convoy

#include <iostream>

#include "cli/commands.h"
#include "cli/compare.h"
#include "cli/sources.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"

namespace convoy {

absl::StatusOr<int> Diff(const DiffOptions& options) {
  // When a run is compared with something else, such as its export, --step applies only to the run.
  const auto open = [&](const std::string& path, const std::string& other) {
    const bool for_other = RunCheckpoints(path).empty() && !RunCheckpoints(other).empty();
    return OpenSource(path, for_other ? std::nullopt : options.step);
  };
  CONVOY_ASSIGN_OR_RETURN(const auto first, open(options.first, options.second));
  CONVOY_ASSIGN_OR_RETURN(const auto second, open(options.second, options.first));
  NoteSkipped(*first);
  NoteSkipped(*second);
  CONVOY_ASSIGN_OR_RETURN(const auto differences, CompareSources(*first, *second));

  const std::string first_path = first->contents().path.string();
  const std::string second_path = second->contents().path.string();
  size_t total = first->contents().tensors.size();
  for (const TensorDifference& difference : differences) {
    std::cout << difference.ToString(first_path, second_path) << '\n';
    if (!difference.first) ++total;
  }
  std::cout << first_path << " and " << second_path;
  if (differences.empty()) {
    std::cout << " are identical: " << Counted(total, "tensor") << '\n';
    return 0;
  }
  std::cout << " differ in " << differences.size() << " of " << Counted(total, "tensor") << '\n';
  return 1;
}

}  // namespace convoy

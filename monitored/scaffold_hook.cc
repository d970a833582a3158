#include "monitored/internal/scaffold_hook.h"

#include "convoy/monitored/monitored_session.h"
#include "core/internal/macros.h"
#include "monitored/scaffold_additions.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {

absl::StatusOr<std::shared_ptr<void>> PrepareHooks(Scaffold& scaffold, Hooks& hooks) {
  const auto additions = std::make_shared<ScaffoldAdditions>(scaffold);
  const absl::Status begun = BeginHooks(hooks, scaffold);
  additions->Stop();
  CONVOY_RETURN_IF_ERROR(begun);

  auto next = hooks.begin();
  for (const auto& listener : scaffold.contents().listeners) {
    if (const auto hook = std::dynamic_pointer_cast<ScaffoldHook>(listener)) {
      next = hooks.insert(next, hook) + 1;
    }
  }
  return std::shared_ptr<void>(additions);
}

}  // namespace convoy

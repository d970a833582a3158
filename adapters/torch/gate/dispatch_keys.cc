#include "adapters/torch/gate/dispatch_keys.h"

#include <list>
#include <utility>

namespace convoy {

void RegisterKernels(c10::DispatchKey key, const KernelChoice& choose,
                     torch::CppFunction fallback) {
  using torch::Library;
  // The registrations are never undone, since threads may still dispatch while the process exits.
  static auto* const kLibraries = new std::list<Library>;
  const auto library_for = [key](const char* name_space) -> Library& {
    return kLibraries->emplace_back(Library::IMPL, name_space, key, __FILE__, __LINE__);
  };
  library_for("_").fallback(std::move(fallback));
  if (!choose) return;
  Library& aten = library_for("aten");
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    if (std::optional<torch::CppFunction> kernel = choose(op->schema())) {
      aten.impl(c10::toString(name).c_str(), *std::move(kernel));
    }
  }
}

}  // namespace convoy

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/sources.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxNameColumn = 80;

size_t TotalBytes(const TensorSource::Contents& contents) {
  size_t bytes = 0;
  for (const auto& [name, spec] : contents.tensors) bytes += spec.bytes();
  return bytes;
}

void PrintJson(const TensorSource::Contents& contents) {
  Json json = {{"format", contents.format},
               {"path", contents.path.string()},
               {"step", contents.step ? Json(*contents.step) : Json()},
               {"bytes", TotalBytes(contents)},
               {"tensors", Json::object()},
               {"skipped", contents.skipped}};
  for (const auto& [name, spec] : contents.tensors) {
    json["tensors"][name] = {{"dtype", std::string(DTypeName(spec.dtype))}, {"shape", spec.shape}};
  }
  std::cout << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

void PrintTable(const TensorSource::Contents& contents) {
  std::cout << contents.path.string() << ": " << contents.format;
  if (contents.step) std::cout << ", step " << *contents.step;
  std::cout << ", " << Counted(contents.tensors.size(), "tensor") << ", "
            << Counted(TotalBytes(contents), "byte") << '\n';

  size_t width = 0;
  for (const auto& [name, spec] : contents.tensors) width = std::max(width, name.size());
  for (const std::string& name : contents.skipped) width = std::max(width, name.size());
  const auto print = [&](const std::string& name, const std::string& type) {
    std::cout << absl::StreamFormat("  %-*s  %s\n", std::min(width, kMaxNameColumn),
                                    Printable(name), type);
  };
  for (const auto& [name, spec] : contents.tensors) print(name, spec.ToString());
  for (const std::string& name : contents.skipped) print(name, "(skipped: not a safetensors type)");
}

}  // namespace

absl::StatusOr<int> Inspect(const InspectOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenSource(options.source, options.step));
  if (options.json) {
    PrintJson(source->contents());
  } else {
    PrintTable(source->contents());
  }
  return 0;
}

}  // namespace convoy

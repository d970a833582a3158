#include <torch/version.h>

#include "absl/strings/str_cat.h"
#include "adapters/torch/exported/package.h"

namespace convoy {
namespace {

absl::Status LibtorchIsTooOld(const std::filesystem::path& path) {
  return absl::UnimplementedError(absl::StrCat(
      "Cannot load '", path.string(), "': exported models need libtorch 2.10 or later, and convoy ",
      "was built with ", TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR,
      ". Build it with the conda toolchain, which ./dev installs by default."));
}

}  // namespace

absl::StatusOr<Package> LoadPackage(const std::filesystem::path& path, c10::Device /*device*/) {
  return LibtorchIsTooOld(path);
}

absl::StatusOr<c10::DeviceType> DeviceTypeOfPackage(const std::filesystem::path& path) {
  return LibtorchIsTooOld(path);
}

}  // namespace convoy

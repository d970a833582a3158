#include "adapters/torch/exported/package_target.h"

#include <sys/utsname.h>
#include <torch/version.h>

#include <fstream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "adapters/torch/cuda.h"

namespace convoy {
namespace {

std::set<std::string> InstructionSetsOfThisHost() {
  std::ifstream cpus("/proc/cpuinfo");
  for (std::string line; std::getline(cpus, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return absl::StrSplit(line, ' ');
  }
  return {};
}

}  // namespace

absl::Status PackageTarget::CheckRunsOn(c10::Device device) const {
  const auto refuse = [](const auto&... words) {
    return absl::FailedPreconditionError(absl::StrCat("it was compiled ", words...));
  };
  const std::string own_torch = absl::StrCat(TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR);
  if (torch != own_torch) {
    return refuse("with PyTorch ", torch, ", but this program has libtorch ", own_torch,
                  ". Export the model again with PyTorch ", own_torch, ".");
  }
  if (const std::string own = c10::DeviceTypeName(device.type(), /*lower_case=*/true);
      device_type != own) {
    return refuse("for ", device_type, ", but this rank computes on ", own, ". Train on ",
                  device_type, ", or move the model to ", own, " and export it again.");
  }

  constexpr const char* kRemedy = ". Export the model again on a host like this one.";
  utsname host{};
  uname(&host);
  if (machine != host.machine) {
    return refuse("for ", machine, ", but this host is ", host.machine, kRemedy);
  }
  std::vector<std::string> missing = instructions;
  const std::set<std::string> present = InstructionSetsOfThisHost();
  std::erase_if(missing, [&](const std::string& name) { return present.contains(name); });
  if (!missing.empty()) {
    return refuse("for a processor with ", absl::StrJoin(missing, ", "), ", which this one lacks",
                  kRemedy);
  }
  if (const std::string own = ComputeCapabilityOf(device); capability != own) {
    return refuse("for a GPU of compute capability ", capability, ", but this one has ", own,
                  kRemedy);
  }
  return absl::OkStatus();
}

}  // namespace convoy

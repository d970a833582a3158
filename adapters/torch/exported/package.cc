#include "adapters/torch/exported/package.h"

#include <nlohmann/json.hpp>
#include <torch/csrc/inductor/aoti_runner/model_container_runner.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/exported/package_archive.h"
#include "adapters/torch/exported/package_target.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Json = nlohmann::json;

constexpr int kPackageVersion = 1;
constexpr const char* kDescriptionEntry = "extra/convoy/model.json";
constexpr const char* kWeightsEntry = "extra/convoy/weights.safetensors";
constexpr const char* kConfigEntry = "extra/convoy/config.json";

std::optional<int64_t> OptionalNumber(const Json& object, const char* key) {
  return object.contains(key) ? std::optional(object[key].get<int64_t>()) : std::nullopt;
}

PackageTarget ParseTarget(const Json& target) {
  return {.torch = target.at("torch"),
          .device_type = target.at("device"),
          .machine = target.at("machine"),
          .instructions = target.at("instructions"),
          .capability = target.value("capability", "")};
}

ExportedModel::Input ParseInput(const Json& input) {
  const std::string name = input.at("name");
  const TensorSpec spec{ParseDType(input.at("dtype").get<std::string>()).value(),
                        input.at("shape")};
  return {.name = name,
          .dtype = OptionsFor(name, spec).dtype().toScalarType(),
          .shape = spec.shape,
          .limit = OptionalNumber(input, "limit"),
          .ignored = OptionalNumber(input, "ignored")};
}

Package::Tensor ParseTensor(const Json& tensor, const std::map<std::string, at::Tensor>& weights,
                            c10::Device device) {
  using enum Package::Role;
  const std::map<std::string, Package::Role> roles = {
      {"parameter", kParameter}, {"frozen", kFrozen}, {"buffer", kBuffer}, {"constant", kConstant}};
  const Package::Role role = roles.at(tensor.at("role"));
  const at::Tensor value = weights.at(tensor.at("names").at(0)).to(device);
  return {.names = tensor.at("names"),
          .role = role,
          .value = value.requires_grad_(role == kParameter),
          .dtype = value.scalar_type(),
          .shape = value.sizes().vec()};
}

// AOTIModelPackageLoader would keep its files in /tmp until it is destroyed, so every rank that is
// killed would leave them there. These are removed as soon as the library is loaded.
absl::StatusOr<CompiledFunction> LoadFunction(const PackageArchive& archive,
                                              const std::string& graph, c10::Device device) {
  std::string folder = std::filesystem::temp_directory_path() / "convoy-model-XXXXXX";
  const auto cannot_load = [&](absl::string_view reason) {
    return absl::FailedPreconditionError(absl::StrCat(
        "its code cannot be run from ", folder, " (", reason,
        "). TMPDIR must name a folder that has room, and that allows programs to be run."));
  };
  if (mkdtemp(folder.data()) == nullptr) return cannot_load(std::generic_category().message(errno));
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  };

  std::filesystem::path library;
  for (const std::string& name : archive.NamesUnder("data/aotinductor/" + graph + "/")) {
    const auto path = folder / std::filesystem::path(name).filename();
    if (path.extension() == ".cpp") continue;
    if (path.extension() == ".so") library = path;
    CONVOY_ASSIGN_OR_RETURN(const std::string bytes, archive.Read(name));
    if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
      return cannot_load(std::generic_category().message(errno));
    }
  }

  const auto& makers = torch::inductor::getAOTIModelRunnerRegistry();
  const auto maker = makers.find(c10::DeviceTypeName(device.type(), /*lower_case=*/true));
  if (maker == makers.end()) {
    return absl::FailedPreconditionError("this libtorch has no CUDA. Build with one that has.");
  }
  std::shared_ptr<torch::inductor::AOTIModelContainerRunner> runner;
  try {
    runner = maker->second(library, /*num_models=*/1, device.str(), folder,
                           /*run_single_threaded=*/true);
  } catch (const c10::Error& error) {
    return cannot_load(error.what_without_backtrace());
  }
  return CompiledFunction([runner, device](std::vector<at::Tensor> arguments) {
    return runner->boxed_run(std::move(arguments), PlaceOf(device).value_or(OnGpu()).stream);
  });
}

absl::StatusOr<Package::Graph> LoadGraph(const PackageArchive& archive, const Json& description,
                                         const std::string& name, c10::Device device) {
  const Json& graph = description.at("graphs").at(name);
  CONVOY_ASSIGN_OR_RETURN(CompiledFunction function, LoadFunction(archive, name, device));
  return Package::Graph{.function = std::move(function),
                        .extras = graph.at("extras"),
                        .buffers = graph.at("buffers"),
                        .gradients = graph.at("gradients"),
                        .min_rows = graph.at("min_rows"),
                        .max_rows = OptionalNumber(graph, "max_rows")};
}

// Opens the file, and returns what `read` makes of its archive and its description.
template <typename Result, typename Read>
absl::StatusOr<Result> ReadPackage(const std::filesystem::path& path, const Read& read) {
  const auto open_and_read = [&]() -> absl::StatusOr<Result> {
    CONVOY_ASSIGN_OR_RETURN(const PackageArchive archive, PackageArchive::Open(path));
    CONVOY_ASSIGN_OR_RETURN(const std::string text, archive.Read(kDescriptionEntry));
    const Json description = Json::parse(text);
    if (const int version = description.at("format_version"); version > kPackageVersion) {
      return absl::FailedPreconditionError(
          absl::StrCat("its format has version ", version, ", and this convoy reads up to ",
                       kPackageVersion, ". Upgrade it, or export with its own Python package."));
    }
    return read(archive, description);
  };
  const std::string prefix = absl::StrCat("Cannot load '", path.string(), "': ");
  try {
    absl::StatusOr<Result> result = open_and_read();
    if (!result.ok()) return Prefix(prefix, result.status());
    return result;
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(prefix, error.what()));
  }
}

}  // namespace

absl::StatusOr<Package> LoadPackage(const std::filesystem::path& path, c10::Device device) {
  const auto load = [&](const PackageArchive& archive,
                        const Json& description) -> absl::StatusOr<Package> {
    CONVOY_RETURN_IF_ERROR(ParseTarget(description.at("target")).CheckRunsOn(device));
    Package package;
    for (const Json& input : description.at("inputs")) package.inputs.push_back(ParseInput(input));
    CONVOY_ASSIGN_OR_RETURN(const auto weights, archive.ReadTensors(kWeightsEntry));
    for (const Json& tensor : description.at("tensors")) {
      package.tensors.push_back(ParseTensor(tensor, weights, device));
    }
    if (archive.Has(kConfigEntry)) {
      CONVOY_ASSIGN_OR_RETURN(package.config, archive.Read(kConfigEntry));
    }
    CONVOY_ASSIGN_OR_RETURN(package.train, LoadGraph(archive, description, "train", device));
    CONVOY_ASSIGN_OR_RETURN(package.evaluate, LoadGraph(archive, description, "evaluate", device));
    return package;
  };
  return ReadPackage<Package>(path, load);
}

absl::StatusOr<c10::DeviceType> DeviceTypeOfPackage(const std::filesystem::path& path) {
  return ReadPackage<c10::DeviceType>(path, [](const PackageArchive&, const Json& description) {
    return c10::Device(ParseTarget(description.at("target")).device_type).type();
  });
}

}  // namespace convoy

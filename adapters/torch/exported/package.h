// The contents of a file of Python's `convoy.export`, once loaded. package.cc loads it, and
// no_package.cc replaces that file with a libtorch that is too old. docs/python.md has the format.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/torch/exported_model.h"

namespace convoy {

// Compiled code. It takes tensors, which it does not change, and returns new ones. It reads their
// memory directly, and checks nothing about them.
using CompiledFunction = std::function<std::vector<at::Tensor>(std::vector<at::Tensor>)>;

struct Package {
  enum class Role : uint8_t { kParameter, kFrozen, kBuffer, kConstant };

  struct Tensor {
    std::vector<std::string> names;  // More than one if it is tied.
    Role role = Role::kConstant;
    at::Tensor value;
    // What the graphs were compiled for. The program could change these in `value`.
    at::ScalarType dtype = at::kFloat;
    std::vector<int64_t> shape;
  };

  // A graph takes all of `tensors`, then a batch, and then a boolean scalar that must be true. It
  // returns the loss, the count of samples, and then the three lists below.
  struct Graph {
    CompiledFunction function;
    std::vector<std::string> extras;
    std::vector<size_t> buffers;    // The places in `tensors` that get new values.
    std::vector<size_t> gradients;  // The places in `tensors` that get gradients.
    int64_t min_rows = 1;
    std::optional<int64_t> max_rows;
  };

  std::vector<Tensor> tensors;
  std::vector<ExportedModel::Input> inputs;
  Graph train;
  Graph evaluate;
  std::string config;
};

// These two do the work of ExportedModel::Load and ExportedModel::DeviceTypeOf.
absl::StatusOr<Package> LoadPackage(const std::filesystem::path& path, c10::Device device);
absl::StatusOr<c10::DeviceType> DeviceTypeOfPackage(const std::filesystem::path& path);

}  // namespace convoy

// Helpers for the subcommands that read tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

// Calls OpenTensorSource, and prints a note for each damaged checkpoint that it skipped.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenSource(const std::filesystem::path& path,
                                                         std::optional<int64_t> step);

// Returns a run directory's checkpoints by step, or none if `path` is not a run directory.
std::map<int64_t, std::filesystem::path> RunCheckpoints(const std::filesystem::path& path);

// Returns the step that the flags --step and --best ask for, if any. It says which is the best.
absl::StatusOr<std::optional<int64_t>> ChooseStep(const std::string& run_dir,
                                                  std::optional<int64_t> step, bool wants_best);

// Prints a note for each tensor under `prefix` whose type convoy cannot read.
void NoteSkipped(const TensorSource& source, absl::string_view prefix = "");

}  // namespace convoy

// Writes the tensors that `convoy export` has chosen as one safetensors file.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "cli/held_signals.h"
#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

// Maps each tensor's name in the output to its name in the source.
using ExportedNames = std::map<std::string, std::string>;

// Appends a whole safetensors file to `file`, and holds one tensor in memory at a time.
absl::Status AppendTensors(TensorSource& source, const ExportedNames& names,
                           const HeldSignals& signals, PendingFile& file);

// Writes the file `path`, which appears whole or not at all. A link of that name is not followed.
absl::Status ReplaceFile(TensorSource& source, const ExportedNames& names,
                         const std::filesystem::path& path);

// Does the same for a path that the user has given. It follows links, and refuses to replace the
// source, or a file of a checkpoint.
absl::Status ExportFile(TensorSource& source, const ExportedNames& names,
                        const std::filesystem::path& output);

}  // namespace convoy

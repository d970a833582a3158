// The layout of a model's folder, as Hugging Face's save_pretrained writes it and from_pretrained
// reads it. The weights are in one safetensors file, or else in several, called shards, with an
// index that says which shard has each tensor. Nothing here touches a file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy::hugging_face {

// A folder that has both is read from the single file.
inline constexpr const char* kWeightsName = "model.safetensors";
inline constexpr const char* kIndexName = "model.safetensors.index.json";
inline constexpr const char* kConfigName = "config.json";

// Returns the metadata that tells transformers that a safetensors file has PyTorch's tensors.
inline std::map<std::string, std::string> FileMetadata() { return {{"format", "pt"}}; }

// Returns a name such as "model-00001-of-00003.safetensors". `number` counts from 1.
std::string ShardName(size_t number, size_t count);

// Returns whether `name` is that of the single file, of the index or of a shard.
bool IsWeightFileName(absl::string_view name);

// Maps each tensor's name to the path of its shard, which is relative to the index's folder.
using WeightMap = std::map<std::string, std::string>;

// Returns the text of an index. The names must be UTF-8.
std::string EncodeIndex(const WeightMap& shards, uint64_t tensor_bytes);

// Parses an index. Returns an error that names `path` if the text is malformed, or if the path of a
// shard leads out of the folder.
absl::StatusOr<WeightMap> DecodeIndex(const std::string& text, absl::string_view path);

}  // namespace convoy::hugging_face

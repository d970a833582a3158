// The batches of convoy-llama, and the safetensors file that gives rows their own labels and
// padding.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <span>

#include "convoy/input/fingerprint.h"

namespace llama {

// A target that does not count, as in transformers' labels and in libtorch's cross entropy.
inline constexpr int64_t kIgnored = -100;

// Rows of tokens in the host's memory, as I64.
struct Tokens {
  // Reads the file's "input_ids", and its "labels" and "attention_mask" if it has them. They mean
  // what they do in transformers, and have integers in one shape, rows x length. The mask may hide
  // only the end of a row. Throws absl::BadStatusOrAccess for any other file.
  static Tokens Read(const std::filesystem::path& path, int64_t vocabulary);

  int64_t rows() const { return inputs.size(0); }
  Tokens Gather(std::span<const int64_t> indices) const;
  // The number of targets that are not ignored.
  double CountTargets() const;
  convoy::Fingerprint fingerprint() const;

  at::Tensor inputs;
  at::Tensor targets;  // The token that is to follow each input, or kIgnored.
};

}  // namespace llama

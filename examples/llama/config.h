// The config.json of a Llama in a Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/session_manager/scaffold.h"

namespace llama {

// How Llama 3.1 and later slow their long rotations down, to reach a longer context.
struct RopeScaling {
  double factor = 0;
  double low_freq_factor = 0;
  double high_freq_factor = 0;
  double original_max_position_embeddings = 0;
};

// The fields have the names and the defaults of transformers' LlamaConfig.
struct Config {
  int64_t vocab_size = 32'000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 11'008;
  int64_t num_hidden_layers = 32;
  int64_t num_attention_heads = 32;
  int64_t num_key_value_heads = 0;  // By default, as many as the attention heads.
  int64_t head_dim = 0;             // By default, the heads share the hidden size.
  double rms_norm_eps = 1e-6;
  double rope_theta = 10'000;
  std::optional<RopeScaling> rope_scaling;
  std::optional<int64_t> pad_token_id;
  bool tie_word_embeddings = false;
  bool attention_bias = false;
  bool mlp_bias = false;

  // The config.json of the trained model: all that was read, but with float32 as the dtype.
  std::string text;
};

// Reads FOLDER/config.json. It refuses any option that would change the model and that Config
// lacks, and names it.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& folder);

// Saves the config in every checkpoint, where `convoy export` finds it. A run refuses to resume
// with another.
void SaveConfig(convoy::Scaffold& scaffold, const Config& config);

}  // namespace llama

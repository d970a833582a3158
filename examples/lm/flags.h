// The flags of convoy-lm.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "examples/lm/gpt_options.h"
#include "program/internal/block_flags.h"
#include "program/internal/flags.h"
#include "program/internal/token_flags.h"

namespace lm {

inline constexpr int64_t kDefaultSteps = 500;

// If `data` is empty, the program trains on convoy's own sources.
struct Flags : convoy::program::CommonFlags {
  bool has_tokens() const { return tokens.vocabulary.has_value(); }

  GptOptions model;
  convoy::program::TokenFlags tokens;
  convoy::program::BlockFlags blocks;
  int64_t warmup_steps = 20;
  bool warmup_is_given = false;
  std::optional<int64_t> decay_steps;
  int64_t accumulate = 1;
  double clip = 1;
  bool bf16 = false;
  bool fp16 = false;
  int64_t sample_bytes = 256;
};

// `launchers_run_dir` is the run directory that `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace lm

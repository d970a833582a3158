// The flags of convoy-llama.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "program/internal/block_flags.h"
#include "program/internal/flags.h"
#include "program/internal/token_flags.h"

namespace llama {

inline constexpr int64_t kDefaultContext = 1024;

struct Flags : convoy::program::CommonFlags {
  std::filesystem::path model;
  convoy::program::TokenFlags tokens;
  std::optional<int64_t> context;
  std::filesystem::path logits;
  convoy::program::BlockFlags blocks{.shard = true};
  int64_t warmup_steps = 20;
  double clip = 1;
  bool bf16 = false;
};

// `launchers_run_dir` is the run directory that `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace llama

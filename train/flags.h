// The flags of convoy-train, which come from its command line and from a config file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/hooks/learning_rate.h"
#include "program/internal/flags.h"
#include "program/internal/token_flags.h"

namespace convoy::train {

struct OptimizerFlags {
  enum class Kind : uint8_t { kAdamW, kSgd };

  Kind kind = Kind::kAdamW;
  double momentum = 0.9;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  bool decay_all = false;             // Whether vectors and scalars decay too.
  std::vector<std::string> no_decay;  // Shell patterns for the names of parameters.
};

// What is not set here comes from the checkpoint, or in a new run has its default.
struct ScheduleFlags {
  std::optional<double> peak;
  std::optional<WarmupAndDecay::Decay> decay;
  std::optional<int64_t> warmup_steps;
  std::optional<int64_t> decay_steps;
  std::optional<double> decay_to;  // A share of the peak.
};

inline constexpr double kDefaultRate = 0.001;
inline constexpr double kDefaultDecayTo = 0.1;

// What a model's labels are when it trains on token files.
enum class Labels : uint8_t {
  kAuto,
  kNext,  // The token that follows each input.
  kSame,  // The inputs themselves, for a model that shifts them.
};

struct Flags : program::CommonFlags {
  bool has_eval_data() const { return !tokens.eval_data.empty(); }

  std::filesystem::path model;
  program::TokenFlags tokens;
  Labels labels = Labels::kAuto;
  bool shuffle = true;
  int64_t accumulate = 1;
  double clip = 1;
  OptimizerFlags optimizer;
  ScheduleFlags schedule;

  std::filesystem::path warm_start;
  std::vector<std::string> warm_start_skip;

  int64_t log_every = 10;
  int keep_last = 5;
  int keep_best = 0;
  std::string best_metric = "loss";
  bool higher_is_better = false;
};

// `launchers_run_dir` is the run directory that `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace convoy::train

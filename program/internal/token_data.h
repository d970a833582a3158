// Opens the token files that a program's flags name, and feeds its steps and evaluations from them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/tokens.h"
#include "program/internal/flags.h"
#include "program/internal/token_flags.h"

namespace convoy::program {

// Parses a value of --data, which is a path or a glob, perhaps with a weight after a colon.
absl::StatusOr<TokenCorpus> ParseCorpus(const std::string& text);

// Whether `path` is a safetensors file, by its name or by its first bytes.
bool IsSafetensors(const std::string& path);

// Data other than tokens is one path, for which the last use of a flag counts. This refuses the
// flags for tokens, and warns of the earlier paths. Every rank calls it.
absl::Status CheckWithoutTokens(Job& job, const CommonFlags& flags, const TokenFlags& tokens);

// What a program's model needs of the tokens.
struct TokenNeeds {
  int64_t context = 0;
  // The size of the model's tables, unless --vocabulary alone decides that.
  std::optional<int64_t> vocabulary;
  // Without --eval-data, evaluations score this many windows of each corpus that training leaves
  // out, at most. If it is 0, they score `sampled` windows of the training data.
  int64_t held_out = 0;
  int64_t sampled = 0;
};

// Copies are cheap. Use them on the thread that runs the steps.
class TokenData {
 public:
  // The tokens of some windows, one after another.
  using Batch = std::vector<int64_t>;

  static absl::StatusOr<TokenData> Open(const CommonFlags& flags, const TokenFlags& tokens,
                                        const TokenNeeds& needs);

  // Adds the pipeline that Next takes from. Every rank calls it.
  absl::Status AddTo(Scaffold& scaffold, bool shuffle = true);

  int64_t window_tokens() const { return training_.window_tokens(); }
  int64_t steps_per_epoch() const { return training_.size() / order_.global_batch; }
  // Returns this rank's or this part's share of the next batch. It throws its errors.
  Batch Next(Step& step) const { return pipeline_.value().Next(step).value(); }

  // The number of windows that an evaluation scores.
  int64_t scored_size() const { return scored_size_; }
  // Returns some of those. It throws its errors.
  Batch Scored(std::span<const int64_t> indices) const;

 private:
  TokenData(const TokenFiles& training, PipelineOptions order);

  TokenFiles training_;
  PipelineOptions order_;
  TokenFiles scored_;
  int64_t scored_size_ = 0;  // If `scored_` has more, evenly spaced ones are taken.
  std::optional<Pipeline<Batch>> pipeline_;
};

}  // namespace convoy::program

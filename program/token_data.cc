#include "program/internal/token_data.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace convoy::program {
namespace {

// The message leaves the URL out, since that may hold a credential.
absl::Status RefuseUrl(const std::string& path) {
  if (path.find("://") == std::string::npos) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "This program cannot read its data from a URL. Copy it to a disk.");
}

absl::StatusOr<TokenFiles> OpenCorpora(const std::vector<std::string>& texts, TokenOptions options,
                                       bool takes_weights) {
  for (const std::string& text : texts) {
    absl::StatusOr<TokenCorpus> corpus = ParseCorpus(text);
    if (!corpus.ok()) return corpus.status();
    if (corpus->weight && !takes_weights) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--eval-data ", text, " has a weight, but every window counts alike. Leave it out."));
    }
    options.corpora.push_back(*std::move(corpus));
  }
  return TokenFiles::Open(options);
}

}  // namespace

absl::StatusOr<TokenCorpus> ParseCorpus(const std::string& text) {
  if (absl::Status local = RefuseUrl(text); !local.ok()) return local;
  const size_t colon = text.rfind(':');
  std::error_code ignored;
  if (colon == std::string::npos || std::filesystem::exists(text, ignored)) {
    return TokenCorpus{.patterns = {text}};
  }
  const std::string last = text.substr(colon + 1);
  if (double weight = 0; absl::SimpleAtod(last, &weight)) {
    return TokenCorpus{.patterns = {text.substr(0, colon)}, .weight = weight};
  }
  if (last.find_first_not_of("0123456789.,/% ") != std::string::npos) {
    return TokenCorpus{.patterns = {text}};
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "The weight in '%s' is no number. Write it as in %s:0.7", text, text.substr(0, colon)));
}

bool IsSafetensors(const std::string& path) {
  if (path.ends_with(".safetensors")) return true;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  // The file begins with its header's length in 8 bytes, and the header is a JSON object.
  std::array<char, 10> head{};
  std::ifstream(path, std::ios::binary).read(head.data(), head.size());
  return std::string_view(head.data(), head.size()).ends_with(std::string_view("\0\0\0\0{\"", 6));
}

absl::Status CheckWithoutTokens(Job& job, const CommonFlags& flags, const TokenFlags& tokens) {
  if (tokens.any_is_given()) {
    return absl::InvalidArgumentError(
        "--vocabulary, --token-bits and --eval-windows have no effect unless --data names token "
        "files. Leave them out.");
  }
  for (const std::vector<std::string>* paths : {&flags.all_data, &tokens.eval_data}) {
    for (const std::string& path : *paths) {
      if (absl::Status local = RefuseUrl(path); !local.ok()) return local;
    }
    if (paths->size() < 2 || !job.is_chief()) continue;
    job.log().Warning(absl::StrFormat("Only token files can be combined, so %s replaces %s.",
                                      paths->back(), paths->front()));
  }
  return absl::OkStatus();
}

TokenData::TokenData(const TokenFiles& training, PipelineOptions order)
    : training_(training), order_(std::move(order)), scored_(training) {}

absl::StatusOr<TokenData> TokenData::Open(const CommonFlags& flags, const TokenFlags& tokens,
                                          const TokenNeeds& needs) {
  if (!tokens.vocabulary && !needs.vocabulary) {
    return absl::InvalidArgumentError(
        "The model does not tell how many tokens it knows. Give --vocabulary.");
  }
  if (tokens.vocabulary && needs.vocabulary && *tokens.vocabulary > *needs.vocabulary) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--vocabulary is %d, but the model knows only %d tokens. Use a model with more.",
        *tokens.vocabulary, *needs.vocabulary));
  }
  TokenOptions options{.context = needs.context,
                       .vocabulary = tokens.vocabulary ? *tokens.vocabulary : *needs.vocabulary,
                       .raw_bits = tokens.bits,
                       .held_out = tokens.eval_data.empty() ? needs.held_out : 0};
  const absl::StatusOr<TokenFiles> training =
      OpenCorpora(flags.all_data, options, /*takes_weights=*/true);
  if (!training.ok()) return training.status();
  if (training->size() < flags.batch) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--data has too few tokens: a batch takes %d windows of %d, and it has %d to train on. "
        "Lower --batch.",
        flags.batch, needs.context, training->size()));
  }

  TokenData data(*training, {.global_batch = flags.batch, .seed = flags.seed});
  int64_t most = INT64_MAX;
  if (!tokens.eval_data.empty()) {
    const absl::StatusOr<TokenFiles> scored =
        OpenCorpora(tokens.eval_data, options, /*takes_weights=*/false);
    if (!scored.ok()) return scored.status();
    data.scored_ = *scored;
  } else if (needs.held_out > 0) {
    data.scored_ = training->HeldOut();
  } else {
    most = needs.sampled;
  }
  data.scored_size_ = std::min(data.scored_.size(), tokens.eval_windows.value_or(most));
  if (data.scored_size_ > 0) return data;
  return absl::InvalidArgumentError("--data has too few tokens to hold any out. Give --eval-data.");
}

absl::Status TokenData::AddTo(Scaffold& scaffold, bool shuffle) {
  order_.shuffle = shuffle;
  const auto read = [files = training_](std::span<const TokenWindow> windows) {
    return files.Read(windows);
  };
  absl::StatusOr<Pipeline<Batch>> pipeline = AddPipeline(scaffold, training_, order_, read);
  if (!pipeline.ok()) return pipeline.status();
  pipeline_ = *std::move(pipeline);
  return absl::OkStatus();
}

TokenData::Batch TokenData::Scored(std::span<const int64_t> indices) const {
  std::vector<TokenWindow> windows;
  windows.reserve(indices.size());
  for (const int64_t index : indices) {
    windows.push_back(
        scored_.Window(static_cast<int64_t>(__int128_t{index} * scored_.size() / scored_size_)));
  }
  return scored_.Read(windows).value();
}

}  // namespace convoy::program

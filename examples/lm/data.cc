#include "examples/lm/data.h"

#include <optional>
#include <utility>

#include "convoy/input/fingerprint.h"
#include "convoy/input/sampler.h"
#include "examples/lm/own_sources.h"
#include "examples/lm/windows.h"
#include "program/internal/token_data.h"

namespace lm {
namespace {

// A text is mostly in memory, so a Sampler is all that it needs.
class TextWindows final : public Data {
 public:
  TextWindows(Text text, const Flags& flags)
      : flags_(flags),
        text_(std::move(text)),
        split_(SplitText(text_, flags.model.context, flags.batch).value()) {}

  void AddTo(convoy::Scaffold& scaffold) override {
    const convoy::SamplerOptions order{
        .size = split_.training.size(), .global_batch = flags_.batch, .seed = flags_.seed};
    sampler_ = convoy::Sampler::Create(scaffold, order).value();
    convoy::AddDataFingerprint(scaffold, "text", text_.fingerprint());
  }
  int64_t steps_per_epoch() const override { return split_.training.size() / flags_.batch; }
  std::vector<int64_t> Next(convoy::Step& step) override {
    return Widened(split_.training.Gather(sampler_.value().Batch(step)));
  }

  int64_t held_out_size() const override { return split_.held_out.size(); }
  std::vector<int64_t> HeldOut(std::span<const int64_t> indices) const override {
    return Widened(split_.held_out.Gather(indices));
  }

 private:
  static std::vector<int64_t> Widened(const std::vector<uint8_t>& bytes) {
    return {bytes.begin(), bytes.end()};
  }

  const Flags& flags_;
  const Text text_;
  const Split split_;
  std::optional<convoy::Sampler> sampler_;
};

// Token files may be far larger than memory, so a pipeline reads them ahead of the steps.
class TokenWindows final : public Data {
 public:
  explicit TokenWindows(convoy::program::TokenData data) : data_(std::move(data)) {}

  void AddTo(convoy::Scaffold& scaffold) override { convoy::ThrowIfFailed(data_.AddTo(scaffold)); }
  int64_t steps_per_epoch() const override { return data_.steps_per_epoch(); }
  std::vector<int64_t> Next(convoy::Step& step) override { return data_.Next(step); }

  int64_t held_out_size() const override { return data_.scored_size(); }
  std::vector<int64_t> HeldOut(std::span<const int64_t> indices) const override {
    return data_.Scored(indices);
  }

 private:
  convoy::program::TokenData data_;
};

}  // namespace

std::unique_ptr<Data> OpenData(convoy::Job& job, const Flags& flags) {
  if (flags.has_tokens()) {
    const convoy::program::TokenNeeds needs{.context = flags.model.context, .held_out = 1024};
    return std::make_unique<TokenWindows>(
        convoy::program::TokenData::Open(flags, flags.tokens, needs).value());
  }
  convoy::ThrowIfFailed(convoy::program::CheckWithoutTokens(job, flags, flags.tokens));
  return std::make_unique<TextWindows>(
      flags.data.empty() ? Text("convoy's own sources", OwnSources())
                         : Text::Open(flags.data, /*except=*/flags.run_dir).value(),
      flags);
}

}  // namespace lm

#include "examples/llama/data.h"

#include <vector>

#include "convoy/input/sampler.h"
#include "convoy/torch/tensors.h"
#include "program/internal/token_data.h"

namespace llama {
namespace {

// How many rows of the training data are scored if there is no --eval-data.
constexpr int64_t kScoredRows = 64;

AddData OpenTokenFiles(const Flags& flags, int64_t vocabulary) {
  const int64_t context = flags.context.value_or(kDefaultContext);
  auto data = convoy::program::TokenData::Open(
                  flags, flags.tokens,
                  {.context = context, .vocabulary = vocabulary, .sampled = kScoredRows})
                  .value();
  const auto as_rows = [context](const std::vector<int64_t>& tokens) {
    const at::Tensor windows =
        convoy::TensorOf(tokens).view({std::ssize(tokens) / (context + 1), context + 1});
    return Tokens{windows.slice(1, 0, -1).contiguous(), windows.slice(1, 1).contiguous()};
  };
  return [=](convoy::Scaffold& scaffold) mutable {
    convoy::ThrowIfFailed(data.AddTo(scaffold));
    return Data{
        .steps_per_epoch = data.steps_per_epoch(),
        .next = [=](convoy::Step& step) { return as_rows(data.Next(step)); },
        .scored_rows = data.scored_size(),
        .scored = [=](std::span<const int64_t> rows) { return as_rows(data.Scored(rows)); }};
  };
}

AddData OpenLabelledRows(convoy::Job& job, const Flags& flags, int64_t vocabulary) {
  convoy::ThrowIfFailed(convoy::program::CheckWithoutTokens(job, flags, flags.tokens));
  const Tokens training = Tokens::Read(flags.data, vocabulary);
  const Tokens scored = flags.tokens.eval_data.empty()
                            ? Tokens{training.inputs.slice(0, 0, kScoredRows),
                                     training.targets.slice(0, 0, kScoredRows)}
                            : Tokens::Read(flags.tokens.eval_data.back(), vocabulary);
  const convoy::SamplerOptions order{
      .size = training.rows(), .global_batch = flags.batch, .seed = flags.seed};
  return [=](convoy::Scaffold& scaffold) {
    auto sampler = convoy::Sampler::Create(scaffold, order).value();
    convoy::AddDataFingerprint(scaffold, "tokens", training.fingerprint());
    return Data{
        .steps_per_epoch = sampler.steps_per_epoch(),
        .next = [=](convoy::Step& step) mutable { return training.Gather(sampler.Batch(step)); },
        .scored_rows = scored.rows(),
        .scored = [=](std::span<const int64_t> rows) { return scored.Gather(rows); }};
  };
}

}  // namespace

AddData OpenData(convoy::Job& job, const Flags& flags, int64_t vocabulary) {
  return convoy::program::IsSafetensors(flags.data) ? OpenLabelledRows(job, flags, vocabulary)
                                                    : OpenTokenFiles(flags, vocabulary);
}

}  // namespace llama

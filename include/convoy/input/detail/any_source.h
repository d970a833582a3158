// A Source with the type of its samples erased, so that the pipeline is compiled only once. It is
// not part of the API.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "convoy/input/source.h"

namespace convoy::detail {

// One sample of any type, which the `memory` of its draw keeps alive.
struct AnySample {
  const void* address = nullptr;
  uint64_t seed = 0;
};

using AnySource = Source<AnySample>;
using AnyFormat = std::function<SourceOr<AnySample>(const SourceOptions&)>;

// Returns the original samples of consecutive ones from one draw of an ErasedStream.
template <typename Sample>
std::span<const Sample> TypedSamples(std::span<const AnySample> samples) {
  if (samples.empty()) return {};
  return {static_cast<const Sample*>(samples.front().address), samples.size()};
}

// Returns a draw that has `samples`, and all else from `drawn`.
template <typename To, typename From>
Drawn<To> WithSamples(std::vector<To> samples, Drawn<From>& drawn) {
  return {std::move(samples), std::move(drawn.after), std::move(drawn.memory),
          std::move(drawn.layout), std::move(drawn.damage)};
}

template <typename Sample>
class ErasedStream final : public Stream<AnySample> {
 public:
  explicit ErasedStream(std::unique_ptr<Stream<Sample>> typed) : typed_(std::move(typed)) {}

  absl::StatusOr<Drawn<AnySample>> Draw(int64_t count) override {
    absl::StatusOr<Drawn<Sample>> drawn = typed_->Draw(count);
    if (!drawn.ok()) return drawn.status();
    const auto kept = std::make_shared<const std::vector<Sample>>(std::move(drawn->samples));
    std::vector<AnySample> samples;
    samples.reserve(kept->size());
    for (const Sample& sample : *kept) samples.push_back({std::addressof(sample), sample.seed});
    drawn->memory.push_back(kept);
    return WithSamples(std::move(samples), *drawn);
  }

 private:
  const std::unique_ptr<Stream<Sample>> typed_;
};

template <typename Sample>
class ErasedSource final : public AnySource {
 public:
  explicit ErasedSource(std::shared_ptr<const Source<Sample>> typed) : typed_(std::move(typed)) {}

  uint64_t fingerprint() const override { return typed_->fingerprint(); }
  uint64_t fingerprint_of_content() const override { return typed_->fingerprint_of_content(); }
  uint64_t fingerprint_of_whole() const override { return typed_->fingerprint_of_whole(); }
  Layout ImpliedLayout(uint64_t saved) const override { return typed_->ImpliedLayout(saved); }

  absl::StatusOr<std::unique_ptr<Stream<AnySample>>> Open(
      const StreamStart& start, const std::atomic<bool>& stop) const override {
    absl::StatusOr<std::unique_ptr<Stream<Sample>>> stream = typed_->Open(start, stop);
    if (!stream.ok()) return stream.status();
    return std::make_unique<ErasedStream<Sample>>(*std::move(stream));
  }

 private:
  const std::shared_ptr<const Source<Sample>> typed_;
};

// The result refers to `format`.
template <InputFormat Format>
AnyFormat EraseFormat(const Format& format) {
  using Sample = typename Format::Sample;
  return [&format](const SourceOptions& options) -> SourceOr<AnySample> {
    SourceOr<Sample> source = format.MakeSource(options);
    if (!source.ok()) return source.status();
    return std::make_shared<ErasedSource<Sample>>(*std::move(source));
  };
}

}  // namespace convoy::detail

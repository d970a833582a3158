// Input pipelines, whose threads read, shuffle and prefetch batches. Checkpoints hold a pipeline's
// exact position.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/input/detail/any_source.h"
#include "convoy/input/detail/in_transit.h"
#include "convoy/input/indices.h"
#include "convoy/input/record_files.h"
#include "convoy/input/source.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// Options of AddPipeline and AddDatasetPipeline.
struct PipelineOptions {
  // The batch size summed over all ranks, from 1 to 2^24.
  int64_t global_batch = 0;
  // The seed for shuffling and for the samples' own seeds. A resumed run keeps its saved seed.
  uint64_t seed = 0;
  // Whether each epoch is shuffled. If not, samples come in the source's order.
  bool shuffle = true;
  // The number of epochs after which the input ends and the session stops. By default it never
  // ends.
  std::optional<int64_t> epochs;
  // Whether the samples left over at the end of an epoch form a smaller batch, or are dropped.
  bool keep_short_batch = false;
  // How the data is divided among the ranks. With kByFile and kOwnStream, an epoch ends for all
  // ranks when the first runs out. The others continue from where they were in the next epoch.
  Sharding sharding = Sharding::kBySample;
  // How many threads run the map function, from 1 to 256. A separate thread reads the source.
  int threads = 2;
  // How many finished batches may wait for a step. It is rounded up to a multiple of `threads`.
  int prefetch = 4;
  // The name of the pipeline's op, threads and saved state. A second pipeline needs another.
  std::string name = "input";
};

// A pipeline's counts as of the last batch that a step took. They cover the whole run, across
// resumes.
struct PipelineStatistics {
  // The current epoch, counted from 0.
  int64_t epoch = 0;
  // How many samples were left over at the ends of epochs, on all ranks together.
  int64_t unused_samples = 0;
  // How many damaged records this rank has skipped. A record counts again in every epoch.
  int64_t damaged_records = 0;
};

template <std::copy_constructible Batch>
class Pipeline;

namespace detail {

// The type-erased implementation of a Pipeline.
class Batches {
 public:
  using Map = std::function<absl::StatusOr<Value>(std::span<const AnySample>)>;

  static absl::StatusOr<std::shared_ptr<Batches>> Create(Scaffold& scaffold,
                                                         const AnyFormat& format,
                                                         const PipelineOptions& options,
                                                         const Map& map);
  virtual ~Batches() = default;

  template <typename Batch>
  static Pipeline<Batch> AsPipeline(Scaffold& scaffold, const std::string& name,
                                    const std::shared_ptr<Batches>& batches) {
    const auto take = [batches](Step& step) { return batches->TakeAs<Batch>(step); };
    return Pipeline<Batch>(scaffold.AddOp(name, take), batches);
  }

  template <typename Batch>
  absl::StatusOr<Batch> TakeAs(Step& step) {
    absl::StatusOr<Value> batch = Take(step);
    if (!batch.ok()) return batch.status();
    return std::move(*batch).template Take<Batch>();
  }

  virtual absl::StatusOr<Value> Take(Step& step) = 0;
  virtual PipelineStatistics statistics() const = 0;
};

// Yields the batches of a pipeline whose map returns an InTransit<Batch>.
template <typename Batch>
class ReceivedBatches final : public Batches {
 public:
  explicit ReceivedBatches(std::shared_ptr<Batches> sent) : sent_(std::move(sent)) {}

  absl::StatusOr<Value> Take(Step& step) override {
    absl::StatusOr<InTransit<Batch>> next = sent_->TakeAs<InTransit<Batch>>(step);
    if (!next.ok()) return next.status();
    if (next->receive) {
      if (absl::Status received = next->receive(); !received.ok()) return received;
    }
    return Value::Of<Batch>(std::move(next->batch));
  }
  PipelineStatistics statistics() const override { return sent_->statistics(); }

 private:
  std::shared_ptr<Batches> sent_;
};

}  // namespace detail

// A handle to the pipeline that AddPipeline has added. It is cheap to copy. Use it only on the
// thread that runs the steps.
template <std::copy_constructible Batch>
class Pipeline {
 public:
  // The op that yields this rank's share of the step's batch. Pass it as an input to the training
  // op. It sets Step::samples(), and skips the batches that a guard has rolled back.
  const Op<Batch>& batch() const { return batch_; }

  // Returns this rank's share of the next batch. Call it in place of using batch() in a step with
  // several micro-batches, equally often on every rank. Let the op return or throw its error, which
  // may be EndOfInput.
  //
  // With ScaffoldOptions::parts, call it in the loop over the parts, for the current part's share.
  // The map is then called once for each part.
  absl::StatusOr<Batch> Next(Step& step) const { return batches_->TakeAs<Batch>(step); }

  // The current epoch, and the counts of unused samples and damaged records.
  PipelineStatistics statistics() const { return batches_->statistics(); }

 private:
  friend class detail::Batches;
  Pipeline(Op<Batch> batch, std::shared_ptr<detail::Batches> batches)
      : batch_(std::move(batch)), batches_(std::move(batches)) {}

  Op<Batch> batch_;
  std::shared_ptr<detail::Batches> batches_;
};

// Adds an input pipeline to the scaffold, and returns a `StatusOr<Pipeline<Batch>>`. `format` is an
// InputFormat, such as RecordFiles, TokenFiles, Indices or one of your own. Every rank calls it,
// with the same options.
//
// The threads are started from the restored position by MonitoredTrainingSession,
// RecoverableSession or CoordinatedSession::Create. The position advances only when a step
// completes.
//
// `map` turns this rank's share of a batch, a `std::span<const Format::Sample>`, into a Batch or a
// `StatusOr<Batch>`. Each thread calls its own copy. The samples are valid only during the call,
// and there may be none if the batch has fewer samples than there are ranks. `map` runs outside any
// step, so it cannot use collectives. Its error or exception fails the step that needs the batch.
// To get the batches on a GPU, wrap `map` in ToDevice, or without libtorch in ToGpu.
//
// Each sample has a seed for random augmentation. In a program that links convoy::torch, `map` may
// also call torch::rand and the like, which then draw from a generator derived from those seeds.
template <InputFormat Format, typename Map>
  requires std::invocable<Map&, std::span<const typename Format::Sample>>
auto AddPipeline(Scaffold& scaffold, const Format& format, const PipelineOptions& options,
                 Map map) {  // NOLINT(*-value-param): it is moved.
  using Sample = typename Format::Sample;
  using Samples = std::span<const Sample>;
  using Made = typename detail::ValueOf<std::decay_t<std::invoke_result_t<Map&, Samples>>>::type;
  using Batch = typename detail::Delivered<Made>::type;
  using Result = absl::StatusOr<Pipeline<Batch>>;

  auto batches = detail::Batches::Create(
      scaffold, detail::EraseFormat(format), options,
      [map = std::move(map)](std::span<const detail::AnySample> samples) mutable {
        return detail::Compute<Made>([&] { return map(detail::TypedSamples<Sample>(samples)); });
      });
  if (!batches.ok()) return Result(batches.status());
  if constexpr (!std::is_same_v<Made, Batch>) {
    *batches = std::make_shared<detail::ReceivedBatches<Batch>>(*batches);
  }
  return Result(detail::Batches::AsPipeline<Batch>(scaffold, options.name, *batches));
}

}  // namespace convoy

// Batches that threads read and prepare ahead of the steps, with an exact place in checkpoints.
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
#include <variant>
#include <vector>

#include "convoy/input/records.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// A source: TFRecord files. Large files are divided into pieces, so that sorted data is mixed too.
// Each epoch takes the pieces in a new order, reads from several in turn until a window is full,
// and shuffles that. Memory holds two windows, and the batches under way.
struct RecordFiles {
  using Sample = Record;

  std::vector<std::string> patterns;  // Paths or globs.
  RecordOptions read;
  // A window is full when it has reached either of these.
  int64_t window_records = 1 << 16;
  int64_t window_bytes = 128 << 20;
  // How many files, or pieces of files, are read from at a time; from 1 to 256.
  int open_files = 64;
};

// A source: the numbers from 0 to `size` - 1, in a Sampler's order, for data with random access.
struct Indices {
  struct Sample {
    int64_t index = 0;
    uint64_t seed = 0;  // For this sample's random augmentation in this epoch.
  };

  int64_t size = 0;
};

enum class Sharding : uint8_t {
  // The ranks follow one order, and each maps its share of every batch. The batches do not depend
  // on the number of ranks, but every rank reads every file.
  kBySample,
  // The files are dealt out, and each rank has a stream of its own.
  kByFile,
  // The source that a rank gives is its own stream.
  kOwnStream,
};

struct PipelineOptions {
  int64_t global_batch = 0;  // Over all ranks; from 1 to 2^24.
  uint64_t seed = 0;
  bool shuffle = true;
  // After this many the input ends, and with it the session. By default it never does.
  std::optional<int64_t> epochs;
  // Whether the samples that do not fill an epoch's last batch make a smaller one.
  bool keep_short_batch = false;
  // Among streams of their own, an epoch ends for all ranks when the first has run out. The longer
  // streams go on in the next epoch from where they are.
  Sharding sharding = Sharding::kBySample;
  // How many threads run the map function, from 1 to 256. A separate thread reads the source.
  int threads = 2;
  int prefetch = 4;  // How many batches may wait, ready; rounded up to a multiple of `threads`.
  std::string name = "input";  // Of its op, its threads and its state.
};

// As of the latest batch that a step has taken. Counts go over the whole run, across resumes.
struct PipelineStatistics {
  int64_t epoch = 0;            // From 0.
  int64_t unused_samples = 0;   // Left over at the ends of epochs, on all ranks.
  int64_t damaged_records = 0;  // Skipped in this rank's stream, again in every epoch.
};

template <std::copy_constructible Batch>
class Pipeline;

namespace detail {

// A pipeline without the type of its batches.
class Batches {
 public:
  using Origin = std::variant<RecordFiles, Indices>;
  using Samples = std::variant<std::span<const Record>, std::span<const Indices::Sample>>;
  using Map = std::function<absl::StatusOr<Value>(const Samples&)>;

  static absl::StatusOr<std::shared_ptr<Batches>> Create(Scaffold& scaffold, const Origin& origin,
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

}  // namespace detail

// What AddPipeline gives. Cheap to copy, and for the thread that makes the steps.
template <std::copy_constructible Batch>
class Pipeline {
 public:
  // This rank's share of the step's batch: an input for the training op. It sets the step's weight,
  // and passes over the batches that a guard has rolled back.
  const Op<Batch>& batch() const { return batch_; }

  // The same as a call, for a step of several micro-batches: each call gives the next batch. Every
  // rank calls it equally often. Let the op return or throw its error, which may be EndOfInput.
  absl::StatusOr<Batch> Next(Step& step) const { return batches_->TakeAs<Batch>(step); }

  PipelineStatistics statistics() const { return batches_->statistics(); }

 private:
  friend class detail::Batches;
  Pipeline(Op<Batch> batch, std::shared_ptr<detail::Batches> batches)
      : batch_(std::move(batch)), batches_(std::move(batches)) {}

  Op<Batch> batch_;
  std::shared_ptr<detail::Batches> batches_;
};

// Adds a pipeline's ops and state to the scaffold, and returns a StatusOr<Pipeline<Batch>>. Every
// rank calls it, with the same options. A MonitoredTrainingSession or RecoverableSession, or a
// CoordinatedSession from Create, runs the threads by itself, from the restored position. That
// position moves only when a step completes.
//
// `map` turns a std::span<const Source::Sample>, this rank's share of a batch, into a Batch or a
// StatusOr<Batch>. Each thread calls a copy of its own. The samples are valid during the call;
// there are none if the batch has fewer than there are ranks. `map` runs outside of any step, so it
// has no collectives. What it throws or returns fails the step that needs it.
//
// For random augmentation, each sample has a seed. In a program that links convoy::torch, `map` may
// also call torch::rand and the like, which then draw from a generator that those seeds decide.
template <typename Source, typename Map>
  requires std::invocable<Map&, std::span<const typename Source::Sample>>
auto AddPipeline(Scaffold& scaffold, const Source& source, const PipelineOptions& options,
                 Map map) {  // NOLINT(*-value-param): it is moved.
  using Samples = std::span<const typename Source::Sample>;
  using Batch = typename detail::ValueOf<std::decay_t<std::invoke_result_t<Map&, Samples>>>::type;
  using Result = absl::StatusOr<Pipeline<Batch>>;

  const auto batches = detail::Batches::Create(
      scaffold, source, options,
      [map = std::move(map)](const detail::Batches::Samples& samples) mutable {
        return detail::Compute<Batch>([&] { return map(std::get<Samples>(samples)); });
      });
  if (!batches.ok()) return Result(batches.status());
  return Result(detail::Batches::AsPipeline<Batch>(scaffold, options.name, *batches));
}

}  // namespace convoy

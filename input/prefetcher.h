// Reads and maps a pipeline's batches on background threads, ahead of the steps that need them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "convoy/input/pipeline.h"
#include "convoy/monitored/queue_runner.h"
#include "core/internal/failure.h"
#include "core/internal/part_run.h"
#include "input/share.h"

namespace convoy {

using AnyDrawn = Drawn<detail::AnySample>;

// What the threads hand to a step, in the stream's order. An error travels as an item too, so that
// it deterministically fails the step that needs that batch.
struct Item {
  enum class Kind : uint8_t { kBatch, kEndOfEpoch, kReadError };

  Kind kind = Kind::kBatch;
  // The number of samples in the stream's batch. For kEndOfEpoch, the number left over.
  int64_t size = 0;
  AnyDrawn drawn;  // Its samples are released once they have been mapped.
  absl::InlinedVector<detail::Value, 1> batches;  // One for each of this rank's shares.
  std::optional<Failure> error;                   // From reading the batch, or from mapping it.
};

// One session's queues of batches. One thread reads the batches and distributes them to the lanes
// round-robin, and each lane has a thread that runs the map function. Take visits the lanes in the
// same order, which preserves the stream's order.
class Prefetcher {
 public:
  struct Plan {
    std::shared_ptr<const detail::AnySource> source;
    StreamStart start;
    int64_t batch = 0;  // How many samples to draw from the stream for each batch.
    bool keep_short_batch = false;
    OwnParts parts;  // The shares of each batch that this rank maps.
    int lanes = 1;
    int prefetch = 1;
  };

  explicit Prefetcher(Plan plan);

  // Starts a queue runner for the op `read`, which must call Read, and one for each of `maps`,
  // which must call Map for its lane.
  static absl::Status Start(const std::shared_ptr<Prefetcher>& self, Session& session,
                            Coordinator& coordinator, const AnyOp& read,
                            const std::vector<AnyOp>& maps);

  // Read and Map each handle one batch. Only one thread may call Read, and only one may call Map
  // for a given lane.
  absl::Status Read();
  absl::Status Map(size_t lane, const detail::Batches::Map& map);
  // Waits for the next item. Returns EndOfInput after the last epoch, or once the coordinator has
  // stopped.
  absl::StatusOr<Item> Take();

  // Counts the samples from `bookmark` to the end of a pass. It reads them on the calling thread,
  // and does not touch the queues.
  absl::StatusOr<int64_t> Count(int64_t pass, const Bookmark& bookmark, const Layout& layout) const;

 private:
  struct Lane {
    std::shared_ptr<Queue<Item>> drawn;
    std::shared_ptr<Queue<Item>> mapped;
  };

  void Cancel();
  absl::StatusOr<AnyDrawn> Draw();
  absl::Status MapShares(Item& item, const detail::Batches::Map& map) const;
  absl::Status Deal(Item item);
  absl::Status EndLanes();

  const Plan plan_;
  std::vector<Lane> lanes_;
  std::atomic<bool> cancelled_ = false;

  // Only the reading thread uses these three.
  std::unique_ptr<Stream<detail::AnySample>> stream_;
  int64_t epoch_;
  size_t dealt_ = 0;

  size_t taken_ = 0;  // Only the training thread uses this.
};

}  // namespace convoy

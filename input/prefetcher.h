#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "convoy/monitored/queue_runner.h"
#include "core/internal/failure.h"
#include "input/share.h"
#include "input/source.h"

namespace convoy {

// What the threads hand to a step, in the stream's order. An error travels as an item too, so that
// it fails the step that needs it: the same one in every run.
struct Item {
  enum class Kind : uint8_t { kBatch, kEndOfEpoch, kReadError };

  Kind kind = Kind::kBatch;
  int64_t size = 0;  // Of the stream's batch; at the end of an epoch, what is left over.
  Share share;
  Drawn drawn;  // Without its samples, once they are mapped.
  detail::Value batch;
  std::optional<Failure> error;  // From reading the batch, or from mapping it.
};

// The queues of one session. One thread reads, and deals the batches out to lanes in turn; each
// lane has a thread that maps. Taking from the lanes in the same turns keeps the order.
class Prefetcher {
 public:
  struct Plan {
    std::shared_ptr<const Source> source;
    StreamStart start;
    int64_t batch = 0;  // Of the stream.
    bool keep_short_batch = false;
    int rank = 0;  // Among those that share the stream.
    int ranks = 1;
    int lanes = 1;
    int prefetch = 1;
  };

  explicit Prefetcher(Plan plan);

  // Starts queue runners for ops that call Read, and Map for each lane.
  static absl::Status Start(const std::shared_ptr<Prefetcher>& self, Session& session,
                            Coordinator& coordinator, const AnyOp& read,
                            const std::vector<AnyOp>& maps);

  // Each handles one batch, and is for one thread.
  absl::Status Read();
  absl::Status Map(size_t lane, const detail::Batches::Map& map);
  // EndOfInput after the last epoch, or once the coordinator has stopped.
  absl::StatusOr<Item> Take();

  // How many samples a pass of the stream has from `bookmark` on. It reads them on the calling
  // thread, and leaves the queues as they are.
  absl::StatusOr<int64_t> Count(int64_t pass, const Bookmark& bookmark, const Layout& layout) const;

 private:
  struct Lane {
    std::shared_ptr<Queue<Item>> drawn;
    std::shared_ptr<Queue<Item>> mapped;
  };

  void Cancel();
  absl::StatusOr<Drawn> Draw();
  absl::Status Deal(Item item);
  absl::Status EndLanes();

  const Plan plan_;
  std::vector<Lane> lanes_;
  std::atomic<bool> cancelled_ = false;

  // The reading thread's.
  std::unique_ptr<Stream> stream_;
  int64_t epoch_;
  size_t dealt_ = 0;

  size_t taken_ = 0;  // The training thread's.
};

}  // namespace convoy

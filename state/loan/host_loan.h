// Copies the lent tensors in host memory while training goes on.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/internal/cancellation.h"
#include "core/internal/mutex.h"
#include "state/loan/write_trap.h"

namespace convoy {

// The checksum by which ranks compare a large tensor. Threads can compute it in pieces.
uint32_t PiecewiseChecksum(std::span<const std::byte> bytes);

// The work is cut into pieces, which the saving thread takes one by one. A thread that wants to
// write takes pieces too, and so never idles while there is work. Thread-safe.
//
// The loan ends with the last piece, unless a tensor has a checksum. The saving thread must then
// call End, because it may need the tensor again once the ranks have compared their checksums.
class HostLoan {
 public:
  struct Tensor {
    std::span<const std::byte> bytes;
    std::byte* copy = nullptr;  // This is null if only another rank copies the tensor.
    bool has_checksum = false;
    bool is_watched = false;  // A watched tensor has at least kSmallestWatched bytes.
  };

  // Nearly all of a smaller tensor would have to be copied at once anyway.
  static constexpr size_t kSmallestWatched = 4 * WriteTrap::kEdgeBytes;

  // Sets a trap on the watched tensors, and does the pieces that the trap cannot cover.
  static std::shared_ptr<HostLoan> Begin(std::vector<Tensor> tensors,
                                         std::shared_ptr<const Cancellation> job_failure);

  // If this is false, the system has refused the trap. Call Await before the program goes on.
  bool is_safe() const { return is_safe_; }

  // Works until all pieces are done. It waits for no other rank.
  void Help();
  // Helps, and then waits for the loan to end. If the job fails, it ends the loan itself.
  void Await();
  // Helps, and then ends the loan.
  void End();
  bool has_ended() const;

  // These are for the saving thread, after Help. CopyAfterAll returns false if the loan has ended.
  uint32_t checksum(size_t index) const;
  bool CopyAfterAll(size_t index, std::byte* to);

 private:
  struct Piece {
    size_t tensor = 0;
    size_t offset = 0;
    size_t size = 0;
  };

  HostLoan(std::vector<Tensor> tensors, std::shared_ptr<const Cancellation> job_failure);

  uint32_t Process(const Piece& piece) const;
  void EndNow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<Tensor> tensors_;
  const std::shared_ptr<const Cancellation> job_failure_;
  const bool ends_with_last_piece_;
  bool is_safe_ = true;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::vector<Piece> pieces_ ABSL_GUARDED_BY(mutex_);  // Those that no thread has taken yet.
  int pieces_under_way_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> checksums_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<WriteTrap> trap_ ABSL_GUARDED_BY(mutex_);
  bool has_ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace convoy

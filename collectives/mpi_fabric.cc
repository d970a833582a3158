#include "collectives/mpi_fabric.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/failure.h"

namespace convoy {
namespace {

class MpiFabric final : public Fabric {
 public:
  explicit MpiFabric(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
    capacity_ = std::max<size_t>(2 << 20, size_ * size_t{16 << 10});
    // The memory is left uninitialized, so that pages that the fabric never uses cost nothing.
    memory_ = std::make_unique_for_overwrite<std::byte[]>(2 * capacity_);
  }
  MpiFabric(const MpiFabric&) = delete;
  MpiFabric& operator=(const MpiFabric&) = delete;
  ~MpiFabric() override {
    // Leak the memory of an unfinished round. It cannot be cancelled, so MPI may still write there.
    if (!requests_.empty()) std::ignore = memory_.release();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  size_t capacity() const override { return capacity_; }
  size_t cheap_message_bytes() const override { return 256; }
  bool combines() const override { return true; }

  std::byte* outbox() override { return memory_.get(); }
  std::byte* outbox_for(int to, size_t message_bytes) override {
    return outbox() + (to * message_bytes);
  }

  void Post(const Round& round) override {
    const int bytes = static_cast<int>(round.message_bytes);
    inbox_stride_ = round.message_bytes;
    switch (round.pattern) {
      case Round::Pattern::kAllToAll:
        return SendAndReceive(bytes, round.message_bytes);
      case Round::Pattern::kAllGather:
        if (round.message_bytes <= cheap_message_bytes()) {
          std::memcpy(inboxes() + (rank_ * inbox_stride_), outbox(), round.message_bytes);
        }
        return SendAndReceive(bytes, 0);
      case Round::Pattern::kBroadcast:
        inbox_stride_ = 0;
        error_ = MPI_Ibcast(rank_ == round.root ? outbox() : inboxes(), bytes, MPI_BYTE, round.root,
                            comm_, &requests_.emplace_back());
        break;
      case Round::Pattern::kBitwiseOr:
        inbox_stride_ = 0;
        error_ = MPI_Iallreduce(outbox(), inboxes(), bytes, MPI_BYTE, MPI_BOR, comm_,
                                &requests_.emplace_back());
        break;
    }
  }

  absl::StatusOr<bool> Arrived() override {
    int done = 0;
    if (error_ == MPI_SUCCESS) {
      error_ = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                           MPI_STATUSES_IGNORE);
    }
    if (error_ == MPI_SUCCESS && done != 0) requests_.clear();
    if (error_ == MPI_SUCCESS) return done != 0;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(error_, text.data(), &length);
    return AsEcho(absl::InternalError(absl::StrCat("MPI failed in a collective: ", text.data())));
  }

  const std::byte* inbox(int from) const override { return inboxes() + (from * inbox_stride_); }

 private:
  std::byte* inboxes() const { return memory_.get() + capacity_; }

  // Posts the sends before the receives. A posted receive tells the peer to start sending its data.
  // On a single TCP connection, the peer's go-ahead for this rank's send would then queue behind
  // that data, and the two directions would take turns instead of overlapping.
  void SendAndReceive(int bytes, size_t outbox_stride) {
    for (int step = 1; step < size_ && error_ == MPI_SUCCESS; ++step) {
      const int to = (rank_ + step) % size_;
      error_ = MPI_Isend(outbox() + (to * outbox_stride), bytes, MPI_BYTE, to, 0, comm_,
                         &requests_.emplace_back());
    }
    for (int step = 1; step < size_ && error_ == MPI_SUCCESS; ++step) {
      const int from = (rank_ + size_ - step) % size_;
      error_ = MPI_Irecv(inboxes() + (from * inbox_stride_), bytes, MPI_BYTE, from, 0, comm_,
                         &requests_.emplace_back());
    }
  }

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  size_t capacity_ = 0;
  std::unique_ptr<std::byte[]> memory_;  // It holds the outbox, followed by the inboxes.
  size_t inbox_stride_ = 0;
  std::vector<MPI_Request> requests_;  // The requests of the unfinished round, if there is one.
  int error_ = MPI_SUCCESS;
};

}  // namespace

std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm) { return std::make_unique<MpiFabric>(comm); }

}  // namespace convoy

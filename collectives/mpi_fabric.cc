#include "collectives/mpi_fabric.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

class MpiFabric final : public Fabric {
 public:
  explicit MpiFabric(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
    capacity_ = std::max<size_t>(4 << 20, size_ * size_t{16 << 10});
    // Left untouched, so that a fabric that carries little costs little.
    memory_ = std::make_unique_for_overwrite<std::byte[]>(2 * capacity_);
  }
  MpiFabric(const MpiFabric&) = delete;
  MpiFabric& operator=(const MpiFabric&) = delete;
  ~MpiFabric() override {
    // A collective cannot be cancelled, so MPI may still write there.
    if (request_ != MPI_REQUEST_NULL) std::ignore = memory_.release();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  size_t capacity() const override { return capacity_; }
  size_t cheap_message_bytes() const override { return 256; }

  std::byte* outbox() override { return memory_.get(); }

  void Post(const Round& round) override {
    const int bytes = static_cast<int>(round.message_bytes);
    inbox_stride_ = round.message_bytes;
    switch (round.pattern) {
      case Round::Pattern::kAllToAll:
        error_ =
            MPI_Ialltoall(outbox(), bytes, MPI_BYTE, inboxes(), bytes, MPI_BYTE, comm_, &request_);
        break;
      case Round::Pattern::kAllGather:
        error_ =
            MPI_Iallgather(outbox(), bytes, MPI_BYTE, inboxes(), bytes, MPI_BYTE, comm_, &request_);
        break;
      case Round::Pattern::kBroadcast:
        inbox_stride_ = 0;
        error_ = MPI_Ibcast(rank_ == round.root ? outbox() : inboxes(), bytes, MPI_BYTE, round.root,
                            comm_, &request_);
        break;
    }
  }

  absl::StatusOr<bool> Arrived() override {
    int done = 0;
    if (error_ == MPI_SUCCESS) error_ = MPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    if (error_ == MPI_SUCCESS) return done != 0;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(error_, text.data(), &length);
    return absl::InternalError(absl::StrCat(kMpiFailed, text.data()));
  }

  const std::byte* inbox(int from) const override { return inboxes() + (from * inbox_stride_); }

 private:
  std::byte* inboxes() const { return memory_.get() + capacity_; }

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  size_t capacity_ = 0;
  std::unique_ptr<std::byte[]> memory_;  // The outbox, then the inboxes.
  size_t inbox_stride_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int error_ = MPI_SUCCESS;
};

}  // namespace

std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm) { return std::make_unique<MpiFabric>(comm); }

}  // namespace convoy

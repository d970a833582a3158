#include "collectives/mpi_fabric.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/failure.h"

namespace convoy {
namespace {

class MpiFabric final : public Fabric {
 public:
  // `members` is empty if the fabric has all of `comm` to itself.
  MpiFabric(MPI_Comm comm, std::vector<int> members, int rank, int size, int tag)
      : comm_(comm), members_(std::move(members)), rank_(rank), size_(size), tag_(tag) {
    capacity_ = std::max<size_t>(2 << 20, size_ * size_t{16 << 10});
    // The memory is left uninitialized, so that pages that the fabric never uses cost nothing.
    memory_ = std::make_unique_for_overwrite<std::byte[]>(2 * capacity_);
  }
  MpiFabric(const MpiFabric&) = delete;
  MpiFabric& operator=(const MpiFabric&) = delete;
  ~MpiFabric() override {
    if (!owns_comm()) CancelReceives();
    // Leak the memory of a round that could not be cancelled, since MPI may still write there.
    if (!requests_.empty()) std::ignore = memory_.release();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  size_t capacity() const override { return capacity_; }
  size_t cheap_message_bytes() const override { return 256; }
  bool combines() const override { return owns_comm(); }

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
        if (!owns_comm()) return BroadcastByTree(round);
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
    TestRequests();
    if (requests_.empty() && to_pass_on_) {
      PassOn(*to_pass_on_, inboxes());
      to_pass_on_.reset();
      TestRequests();
    }
    if (error_ == MPI_SUCCESS) return requests_.empty();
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
    for (int step = 1; step < size_; ++step) {
      const int to = (rank_ + step) % size_;
      Send(outbox() + (to * outbox_stride), bytes, to);
    }
    for (int step = 1; step < size_; ++step) {
      const int from = (rank_ + size_ - step) % size_;
      Receive(inboxes() + (from * inbox_stride_), bytes, from);
    }
  }

  // In a round, all sends must come before the receives.
  void Send(const std::byte* data, int bytes, int to) {
    if (error_ != MPI_SUCCESS) return;
    error_ = MPI_Isend(data, bytes, MPI_BYTE, InComm(to), tag_, comm_, &requests_.emplace_back());
    sends_ = requests_.size();
  }

  void Receive(std::byte* data, int bytes, int from) {
    if (error_ != MPI_SUCCESS) return;
    error_ = MPI_Irecv(data, bytes, MPI_BYTE, InComm(from), tag_, comm_, &requests_.emplace_back());
  }

  // MPI's own broadcast needs a communicator, so some of its ranks use a binomial tree instead. A
  // rank at distance d from the root gets the message from the rank at d without its highest bit.
  void BroadcastByTree(const Round& round) {
    const unsigned distance = DistanceFrom(round.root);
    if (distance == 0) return PassOn(round, outbox());
    const auto from = static_cast<int>(distance - std::bit_floor(distance));
    Receive(inboxes(), static_cast<int>(round.message_bytes), (round.root + from) % size_);
    to_pass_on_ = round;
  }

  void PassOn(const Round& round, const std::byte* data) {
    const unsigned distance = DistanceFrom(round.root);
    for (unsigned step = std::bit_ceil(distance + 1); std::cmp_less(distance + step, size_);
         step *= 2) {
      Send(data, static_cast<int>(round.message_bytes), (rank_ + static_cast<int>(step)) % size_);
    }
  }

  void TestRequests() {
    int done = 0;
    if (error_ != MPI_SUCCESS) return;
    error_ = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                         MPI_STATUSES_IGNORE);
    if (error_ != MPI_SUCCESS || done == 0) return;
    requests_.clear();
    sends_ = 0;
  }

  // Takes back the receives of an unfinished round, as far as that is possible without waiting.
  void CancelReceives() {
    if (requests_.empty() || error_ != MPI_SUCCESS) return;
    for (size_t i = sends_; i < requests_.size(); ++i) MPI_Cancel(&requests_[i]);
    TestRequests();
  }

  bool owns_comm() const { return members_.empty(); }
  int InComm(int rank) const { return owns_comm() ? rank : members_[rank]; }
  unsigned DistanceFrom(int root) const { return (rank_ + size_ - root) % size_; }

  MPI_Comm comm_;
  const std::vector<int> members_;
  const int rank_;
  const int size_;
  const int tag_;
  size_t capacity_ = 0;
  std::unique_ptr<std::byte[]> memory_;  // It holds the outbox, followed by the inboxes.
  size_t inbox_stride_ = 0;
  std::vector<MPI_Request> requests_;  // The requests of the unfinished round, if there is one.
  size_t sends_ = 0;                   // How many of those are sends.
  std::optional<Round> to_pass_on_;    // A broadcast that this rank has yet to receive and send on.
  int error_ = MPI_SUCCESS;
};

}  // namespace

std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  return std::make_unique<MpiFabric>(comm, std::vector<int>(), rank, size, /*tag=*/0);
}

std::unique_ptr<Fabric> MakeMpiFabric(MPI_Comm comm, std::vector<int> members, int rank, int tag) {
  const auto size = static_cast<int>(members.size());
  return std::make_unique<MpiFabric>(comm, std::move(members), rank, size, tag);
}

}  // namespace convoy

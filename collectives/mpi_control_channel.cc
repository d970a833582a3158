#include "collectives/mpi_control_channel.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "collectives/mailbox.h"

namespace convoy {
namespace {

// MPI can only wait by spinning, so the channel polls: seldom enough to cost a step nothing.
constexpr absl::Duration kPollInterval = absl::Milliseconds(10);

class MpiControlChannel final : public ControlChannel {
 public:
  explicit MpiControlChannel(MPI_Comm comm) : comm_(comm) { MPI_Comm_rank(comm, &rank_); }
  MpiControlChannel(const MpiControlChannel&) = delete;
  MpiControlChannel& operator=(const MpiControlChannel&) = delete;
  ~MpiControlChannel() override {
    for (int waits = 0; !AllSent() && waits < 1000; ++waits) absl::SleepFor(absl::Milliseconds(1));
    // MPI may still read these.
    for (Outgoing& outgoing : outgoing_) std::ignore = outgoing.bytes.release();
  }

  void Send(int to, std::string message) override {
    if (to == rank_) {
      to_self_.Put(std::move(message));
      return;
    }
    const std::scoped_lock lock(mutex_);
    Outgoing& outgoing = outgoing_.emplace_back(std::make_unique<std::string>(std::move(message)));
    MPI_Isend(outgoing.bytes->data(), static_cast<int>(outgoing.bytes->size()), MPI_BYTE, to, 0,
              comm_, &outgoing.request);
  }

  std::optional<std::string> Receive(absl::Duration timeout) override {
    AllSent();
    // A probe finds only what an earlier call has taken off the wire.
    for (int probes = 0; !incoming_ && probes < 2; ++probes) StartReceiving();
    if (incoming_ && IsDone(incoming_request_)) return std::exchange(incoming_, std::nullopt);
    return to_self_.Take(std::min(timeout, kPollInterval));
  }

 private:
  struct Outgoing {
    explicit Outgoing(std::unique_ptr<std::string> message) : bytes(std::move(message)) {}

    std::unique_ptr<std::string> bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool IsDone(MPI_Request& request) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  bool AllSent() {
    const std::scoped_lock lock(mutex_);
    outgoing_.remove_if([](Outgoing& outgoing) { return IsDone(outgoing.request); });
    return outgoing_.empty();
  }

  void StartReceiving() {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, 0, comm_, &found, &message, &status);
    if (found == 0) return;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    MPI_Imrecv(incoming_.emplace(bytes, '\0').data(), bytes, MPI_BYTE, &message,
               &incoming_request_);
  }

  MPI_Comm comm_;
  int rank_ = 0;
  Mailbox to_self_;

  std::mutex mutex_;
  std::list<Outgoing> outgoing_;

  std::optional<std::string> incoming_;
  MPI_Request incoming_request_ = MPI_REQUEST_NULL;
};

}  // namespace

std::unique_ptr<ControlChannel> MakeMpiControlChannel(MPI_Comm comm) {
  return std::make_unique<MpiControlChannel>(comm);
}

}  // namespace convoy

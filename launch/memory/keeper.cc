// `convoy keeper`: the process that holds a host's snapshots in memory. keeper/internal/keepers.h
// says how the job uses it.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "control/internal/awake_clock.h"
#include "control/internal/control_channel.h"
#include "control/internal/heartbeat.h"
#include "control/internal/job_settings.h"
#include "core/internal/environment.h"
#include "core/internal/macros.h"
#include "core/internal/this_host.h"
#include "keeper/internal/keepers.h"
#include "launch/internal/launcher.h"
#include "launch/memory/catalog.h"
#include "launch/memory/shelf.h"

namespace convoy {
namespace {

constexpr absl::Duration kKeeperTick = absl::Milliseconds(250);
constexpr absl::Duration kLongestSilenceOfTheHead = absl::Minutes(1);
constexpr uint64_t kLongestRead = Link::kLongestMessage / 2;

absl::Status ShortOfMemoryElsewhere() {
  return absl::ResourceExhaustedError("A host of the job is short of memory.");
}

// Answers the requests that reach one keeper. Only the head has a catalog.
class KeeperServer {
 public:
  KeeperServer(std::unique_ptr<ControlHub> hub, std::optional<Catalog> catalog)
      : hub_(std::move(hub)), catalog_(std::move(catalog)) {}

  // Serves for one tick, or less if there is input on the descriptor `also`.
  void Serve(int also = -1) {
    const absl::Duration end = clock_.Now() + kKeeperTick;
    for (absl::Duration now = clock_.Now(); now < end && !HasInput(also); now = clock_.Now()) {
      for (const ControlHub::Event& event : hub_->Poll(end - now, also)) Handle(event);
    }
    shelf_.FreeIfMemoryIsShort();
  }

  Shelf& shelf() { return shelf_; }

 private:
  static bool HasInput(int descriptor) {
    pollfd interest{.fd = descriptor, .events = POLLIN};
    return descriptor >= 0 && poll(&interest, 1, 0) > 0;
  }

  void Handle(const ControlHub::Event& event) {
    if (!event.message) {
      if (catalog_) catalog_->Forget(event.peer);
      return;
    }
    wire::KeeperRequest request;
    if (!request.ParseFromString(*event.message)) request.Clear();
    wire::KeeperReply reply;
    const absl::Status status = Answer(event.peer, request, reply);
    reply.set_error_code(status.raw_code());
    reply.set_error(std::string(status.message()));
    hub_->Send(event.peer, reply.SerializeAsString());
    if (catalog_ && catalog_->is_short_of_memory()) shelf_.Close(ShortOfMemoryElsewhere());
  }

  absl::Status Answer(int peer, const wire::KeeperRequest& request, wire::KeeperReply& reply) {
    // A rank of an earlier attempt may have been frozen or cut off, and come back to life.
    if (request.has_attempt() && request.attempt() < attempt_) {
      return absl::InternalError("A later attempt has begun");
    }
    attempt_ = std::max(attempt_, request.attempt());
    if (request.has_create()) return Describe(shelf_.Create(request.create()), reply);
    if (request.has_open()) return Describe(shelf_.Find(request.open()), reply);
    if (request.has_write()) return Write(request.write());
    if (request.has_read()) return Read(request.read(), *reply.mutable_bytes());
    if (!catalog_) return absl::InternalError("This keeper is not the head");
    return catalog_->Answer(peer, request, clock_.Now(), reply);
  }

  static absl::Status Describe(const absl::StatusOr<const Shelf::File*>& found,
                               wire::KeeperReply& reply) {
    CONVOY_ASSIGN_OR_RETURN(const Shelf::File* file, found);
    reply.set_size(file->size);
    reply.set_pid(getpid());
    reply.set_fd(file->memory.descriptor());
    reply.set_name(file->memory.name());
    return absl::OkStatus();
  }

  absl::Status Write(const wire::KeeperRequest::Range& range) const {
    CONVOY_ASSIGN_OR_RETURN(const Shelf::File* file, shelf_.Find(range.file()));
    if (range.offset() > file->size || range.bytes().size() > file->size - range.offset()) {
      return absl::InternalError("A write goes past the end of its file");
    }
    return file->memory.WriteAt(range.offset(), std::as_bytes(std::span(range.bytes())));
  }

  absl::Status Read(const wire::KeeperRequest::Range& range, std::string& out) const {
    CONVOY_ASSIGN_OR_RETURN(const Shelf::File* file, shelf_.Find(range.file()));
    out.resize(std::min(range.size(), kLongestRead));
    return file->memory.ReadAt(range.offset(), std::as_writable_bytes(std::span(out)));
  }

  const std::unique_ptr<ControlHub> hub_;
  std::optional<Catalog> catalog_;
  Shelf shelf_;
  AwakeClock clock_;
  int attempt_ = 0;
};

// Lets go of all that would keep mpirun, ssh or a file system waiting for this process. It also
// asks the kernel to end this process before any other if memory runs out, which frees the files.
void StandAside() {
  std::vector<int> inherited;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int descriptor = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &descriptor)) {
      inherited.push_back(descriptor);
    }
  }
  for (const int descriptor : inherited) {
    if (descriptor > STDERR_FILENO) close(descriptor);
  }
  std::filesystem::current_path("/", ignored);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

wire::KeeperAddress AddressOf(const ControlHub& hub) {
  wire::KeeperAddress address;
  address.set_host(HostName());
  address.set_ticket(hub.ticket());
  return address;
}

// The launcher reads the ticket from standard output. The kernel ends this process with it.
[[noreturn]] void ServeAsHead(std::unique_ptr<ControlHub> hub) {
  Catalog catalog(AddressOf(*hub));
  std::cout << hub->ticket() << std::flush;
  dup2(STDIN_FILENO, STDOUT_FILENO);
  KeeperServer server(std::move(hub), std::move(catalog));
  while (true) server.Serve();
}

// Serves until the head ends, has been out of reach for too long, or has another keeper here.
void ServeBesideHead(std::unique_ptr<ControlHub> hub, Link& head, absl::Duration silence_limit) {
  KeeperServer server(std::move(hub), std::nullopt);
  wire::KeeperRequest pulse;
  pulse.set_pulse(true);
  AwakeClock clock;
  absl::Duration last_heard;
  while (head.open() && clock.Now() - last_heard < silence_limit) {
    const absl::Duration tick_began = clock.Now();
    server.Serve(head.interest().fd);
    if (clock.Now() - tick_began >= kKeeperTick) head.Send(pulse.SerializeAsString());
    while (const auto bytes = head.Receive()) {
      wire::KeeperReply reply;
      if (!reply.ParseFromString(*bytes) || reply.error_code() != 0) return;
      last_heard = clock.Now();
      server.shelf().FreeIfOlderThan(reply.slot().keep());
      if (reply.is_short_of_memory()) server.shelf().Close(ShortOfMemoryElsewhere());
    }
  }
}

// Returns whether the head has taken this process as the keeper of its host.
bool JoinHead(Link& head, const ControlHub& hub, absl::Duration timeout) {
  wire::KeeperRequest request;
  *request.mutable_join() = AddressOf(hub);
  head.Send(request.SerializeAsString());
  for (AwakeClock clock; head.open() && clock.Now() < timeout;) {
    wire::KeeperReply reply;
    if (const auto bytes = head.Receive()) {
      return reply.ParseFromString(*bytes) && reply.error_code() == 0;
    }
    std::vector<pollfd> interests = {head.interest()};
    WaitForAny(interests, kKeeperTick);
  }
  return false;
}

}  // namespace

absl::StatusOr<int> Keeper(const KeeperOptions& options) {
  StandAside();
  CONVOY_ASSIGN_OR_RETURN(auto hub, ControlHub::Listen(options.this_host_only));
  const std::optional<std::string> ticket = FromEnvironment(kKeeperVariable);
  if (!ticket) ServeAsHead(std::move(hub));

  CONVOY_ASSIGN_OR_RETURN(const JobSettings settings, JobSettings::FromEnvironment());
  const absl::Duration silence_limit =
      std::min(settings.hang_timeout + kOrphanMargin, kLongestSilenceOfTheHead);
  CONVOY_ASSIGN_OR_RETURN(Link head, Dial(*ticket, silence_limit));
  if (!JoinHead(head, *hub, silence_limit)) return 0;
  // The end of this process tells the agent that the host has a keeper. Its child goes on, in a
  // process group that the end of the attempt does not reach.
  if (const pid_t child = fork(); child != 0) {
    if (child > 0) setpgid(child, child);
    _exit(child > 0 ? 0 : 1);
  }
  ServeBesideHead(std::move(hub), head, silence_limit);
  return 0;
}

}  // namespace convoy

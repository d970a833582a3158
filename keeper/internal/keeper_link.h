// One connection to a keeper, which carries requests and their replies.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "control/internal/link.h"
#include "core/internal/cancellation.h"
#include "keeper/internal/messages.pb.h"

namespace convoy {

// Who makes the requests.
struct KeeperCaller {
  int attempt = 0;
  std::shared_ptr<const Cancellation> interrupt;  // It ends every wait. It may be null.
};

// Every wait has a limit of some seconds, and counts as progress until then, so that a keeper that
// is stuck or cut off never passes for a hung rank. Not thread-safe.
class KeeperLink {
 public:
  // `name` is for error messages, such as "The keeper on host2".
  static absl::StatusOr<std::shared_ptr<KeeperLink>> Open(const std::string& name,
                                                          const std::string& ticket,
                                                          KeeperCaller caller);
  // Call Open instead of this constructor.
  KeeperLink(std::string name, Link link, KeeperCaller caller)
      : name_(std::move(name)), link_(std::move(link)), caller_(std::move(caller)) {}

  // Sends the request and waits for its reply.
  absl::StatusOr<wire::KeeperReply> Ask(wire::KeeperRequest request);
  // Sends the request without waiting. A later Ask or Drain returns its error.
  void Post(wire::KeeperRequest request);
  // Waits until at most `most_unanswered` requests have no reply yet.
  absl::Status Drain(int most_unanswered = 0);

  // After any error, every later call fails in the same way.
  bool is_broken() const { return !error_.ok(); }

 private:
  absl::Status ReceiveReply();

  const std::string name_;
  Link link_;
  const KeeperCaller caller_;
  int unanswered_ = 0;
  wire::KeeperReply last_reply_;
  Failure error_ = Failure::From(absl::OkStatus());
};

}  // namespace convoy

#include "session_manager/agreement.h"

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/macros.h"

namespace convoy {
namespace {

// A message is kFailed and a status, or kDoing, the activity, a NUL and the payload.
constexpr const char* kFailed = "F";
constexpr const char* kDoing = "D";

absl::StatusOr<std::vector<std::string>> Payloads(std::vector<std::string> messages) {
  for (const std::string& message : messages) {
    if (message.starts_with(kFailed)) return MarkLocated(DecodeStatus(message.substr(1)));
  }
  std::string chief_doing;
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    const size_t end = messages[rank].find('\0');
    const std::string doing = messages[rank].substr(1, end - 1);
    if (rank == 0) chief_doing = doing;
    if (doing != chief_doing) {
      return MarkLocated(absl::InvalidArgumentError(
          absl::StrCat("Rank 0 is ", chief_doing, " while rank ", rank, " is ", doing,
                       ". Every rank must make the same calls in the same order.")));
    }
    messages[rank].erase(0, end + 1);
  }
  return messages;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> Agreement::Exchange(absl::string_view doing,
                                                             const absl::Status& own,
                                                             absl::string_view payload) {
  CONVOY_RETURN_IF_ERROR(failure_);
  auto messages = communicator_.AllGatherStrings(
      own.ok() ? absl::StrCat(kDoing, doing, absl::string_view("\0", 1), payload)
               : absl::StrCat(kFailed, EncodeStatus(own)));
  if (messages.ok()) messages = Payloads(*std::move(messages));
  failure_ = messages.status();
  return messages;
}

}  // namespace convoy

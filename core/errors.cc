#include "core/errors.h"

#include <sysexits.h>

#include <exception>
#include <new>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace convoy {
namespace {

constexpr const char* kEndOfInputMark = "convoy/end_of_input";
constexpr const char* kPreemptedText =
    "Stopped by a signal or a time limit. Run it again to go on.";
constexpr const char* kLocatedMark = "convoy/located";

bool HasMark(const absl::Status& status, absl::string_view mark) {
  return status.GetPayload(mark).has_value();
}

// libtorch appends a C++ stack trace of dozens of lines to the text of its exceptions.
absl::string_view WithoutStackTrace(absl::string_view text) {
  return absl::StripTrailingAsciiWhitespace(text.substr(0, text.find("\nException raised from ")));
}

}  // namespace

absl::Status EndOfInput() {
  absl::Status status = absl::OutOfRangeError("End of input");
  status.SetPayload(kEndOfInputMark, absl::Cord());
  return status;
}

bool IsEndOfInput(const absl::Status& status) { return HasMark(status, kEndOfInputMark); }

absl::Status Preempted() { return absl::CancelledError(kPreemptedText); }

// By its text, so that it stays one when a program adds words of its own.
bool IsPreempted(const absl::Status& status) {
  return absl::IsCancelled(status) && absl::StrContains(status.message(), kPreemptedText);
}

void ThrowIfFailed(const absl::Status& status) {
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
}

int ExitCode(const absl::Status& status) {
  if (IsPreempted(status)) return EX_TEMPFAIL;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kDataLoss:
      return 2;
    default:
      return 1;
  }
}

absl::Status CurrentExceptionAsStatus() {
  try {
    throw;
  } catch (const absl::BadStatusOrAccess& access) {
    return access.status();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Out of memory (std::bad_alloc)");
  } catch (const std::exception& exception) {
    return absl::UnknownError(WithoutStackTrace(exception.what()));
  } catch (const absl::Status& status) {
    return status.ok() ? absl::UnknownError("An OK status was thrown") : status;
  } catch (const std::string& text) {
    return absl::UnknownError(text);
  } catch (const char* text) {
    return absl::UnknownError(text);
  } catch (...) {
    return absl::UnknownError("An exception that is no std::exception was thrown");
  }
}

absl::Status Locate(const absl::Status& status, const Location& location) {
  if (status.ok() || IsLocated(status) || IsEndOfInput(status)) return status;
  std::string prefix = absl::StrCat("rank ", location.rank, " on ", location.host);
  if (location.step) absl::StrAppend(&prefix, ", step ", *location.step);
  if (!location.place.empty()) absl::StrAppend(&prefix, ", ", location.place);
  return MarkLocated(Prefix(prefix + ": ", status));
}

bool IsLocated(const absl::Status& status) { return HasMark(status, kLocatedMark); }

std::optional<Location> LocationOf(const absl::Status& status) {
  const absl::string_view prefix = status.message().substr(0, status.message().find(": "));
  const std::vector<absl::string_view> words =
      absl::StrSplit(prefix, absl::ByAnyChar(", "), absl::SkipEmpty());
  Location location;
  if (!IsLocated(status) || words.size() < 4 || words[0] != "rank" || words[2] != "on" ||
      !absl::SimpleAtoi(words[1], &location.rank)) {
    return std::nullopt;
  }
  location.host = std::string(words[3]);
  int64_t step = 0;
  if (words.size() >= 6 && words[4] == "step" && absl::SimpleAtoi(words[5], &step)) {
    location.step = step;
  }
  return location;
}

absl::Status MarkLocated(absl::Status status) {
  status.SetPayload(kLocatedMark, absl::Cord());
  return status;
}

absl::Status Prefix(absl::string_view prefix, const absl::Status& status) {
  absl::Status prefixed(status.code(), absl::StrCat(prefix, status.message()));
  status.ForEachPayload(
      [&](absl::string_view url, const absl::Cord& value) { prefixed.SetPayload(url, value); });
  return prefixed;
}

// One byte each for the code and the two marks, then the message.
std::string EncodeStatus(const absl::Status& status) {
  const std::string head{static_cast<char>(status.code()), static_cast<char>(IsEndOfInput(status)),
                         static_cast<char>(IsLocated(status))};
  return absl::StrCat(head, status.message());
}

absl::Status DecodeStatus(absl::string_view bytes) {
  if (bytes.size() < 3) return absl::InternalError("An encoded status was cut short");
  absl::Status status(static_cast<absl::StatusCode>(bytes[0]), bytes.substr(3));
  if (bytes[1] != 0) status.SetPayload(kEndOfInputMark, absl::Cord());
  if (bytes[2] != 0) status.SetPayload(kLocatedMark, absl::Cord());
  return status;
}

bool IsRetryable(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsUnavailable(status);
}

}  // namespace convoy

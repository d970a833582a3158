#include "core/internal/exceptions.h"

#include <sysexits.h>

#include <exception>
#include <new>
#include <string>

#include "absl/strings/ascii.h"

namespace convoy {
namespace {

// libtorch appends a C++ stack trace of dozens of lines to the text of its exceptions.
absl::string_view WithoutStackTrace(absl::string_view text) {
  return absl::StripTrailingAsciiWhitespace(text.substr(0, text.find("\nException raised from ")));
}

}  // namespace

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

}  // namespace convoy

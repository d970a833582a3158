#include "collectives/gpu/nccl_library.h"

#include "absl/strings/str_cat.h"
#include "collectives/gpu/nccl.h"
#include "core/internal/environment.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/shared_library.h"

namespace convoy {
namespace {

// Earlier versions of NCCL keep a launch's state with the thread that began it, or block during the
// launch, so another thread cannot safely abort.
constexpr int kOldestVersion = 22703;

}  // namespace

absl::StatusOr<NcclLibrary> NcclLibrary::Load() {
  const std::optional<std::string> path = FromEnvironment("CONVOY_NCCL_LIBRARY");
  SharedLibrary library({path.value_or("libnccl.so.2")}, path ? "" : CONVOY_NCCL_LIBRARY_DIR);
  if (!library) {
    return absl::NotFoundError(
        path ? absl::StrCat("there is no NCCL at ", *path, ", which CONVOY_NCCL_LIBRARY names")
             : "there is no NCCL (put libnccl.so.2 on LD_LIBRARY_PATH)");
  }
  NcclLibrary nccl;
#define CONVOY_FIND(name) library.Find(#name, nccl.name);
  CONVOY_NCCL_FUNCTIONS(CONVOY_FIND)
#undef CONVOY_FIND
  if (nccl.ncclGetVersion != nullptr && nccl.ncclGetVersion(&nccl.version) == ncclSuccess &&
      nccl.version < kOldestVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("NCCL ", NcclVersionName(nccl.version), " is too old (install ",
                     NcclVersionName(kOldestVersion), " or later)"));
  }
  if (library.missing().empty()) return nccl;
  return absl::FailedPreconditionError(
      absl::StrCat("the NCCL that was found lacks ", library.missing(), " (install it again)"));
}

absl::Status NcclLibrary::Check(ncclResult_t result, absl::string_view what) const {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  // NCCL keeps this text in one buffer for the whole process and never clears it, so it may be
  // stale.
  const std::string last = ncclGetLastError(nullptr);
  const std::string details = absl::StrCat(last.empty() ? "" : " Its last warning: ", last,
                                           last.empty() ? "" : ".", " NCCL_DEBUG=INFO shows more.");
  if (result == ncclRemoteError) {
    return AsEcho(
        absl::UnavailableError(absl::StrCat("NCCL lost its connection to another rank.", details)));
  }
  // NCCL reports network errors as system errors. They are retryable, since a new communicator may
  // succeed.
  return {result == ncclSystemError ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
          absl::StrCat("NCCL failed to ", what, ": ", ncclGetErrorString(result), ".", details)};
}

absl::StatusOr<int> NcclVersion() {
  CONVOY_ASSIGN_OR_RETURN(const NcclLibrary nccl, NcclLibrary::Load());
  if (IntFromEnvironment("NCCL_COMM_BLOCKING").value_or(0) == 0) return nccl.version;
  return absl::FailedPreconditionError(
      "NCCL_COMM_BLOCKING is set, with which a dead rank could hang the others (unset it)");
}

}  // namespace convoy

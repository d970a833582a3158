// NCCL's functions, looked up at run time so that one build runs with and without it.
#pragma once

#include <nccl.h>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

#define CONVOY_NCCL_FUNCTIONS(F) \
  F(ncclAllGather)               \
  F(ncclAllReduce)               \
  F(ncclBroadcast)               \
  F(ncclCommAbort)               \
  F(ncclCommDestroy)             \
  F(ncclCommFinalize)            \
  F(ncclCommGetAsyncError)       \
  F(ncclCommInitRankConfig)      \
  F(ncclGetErrorString)          \
  F(ncclGetLastError)            \
  F(ncclGetUniqueId)             \
  F(ncclGetVersion)              \
  F(ncclGroupEnd)                \
  F(ncclGroupStart)              \
  F(ncclRedOpCreatePreMulSum)    \
  F(ncclRedOpDestroy)            \
  F(ncclReduce)                  \
  F(ncclReduceScatter)

struct NcclLibrary {
  // Needs no driver. Its errors are those of NcclVersion.
  static absl::StatusOr<NcclLibrary> Load();

  // `result` is that of the call that did `what`. Being in progress is no error.
  absl::Status Check(ncclResult_t result, absl::string_view what) const;

  int version = 0;
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration.
#define CONVOY_DECLARE(name) decltype(&::name) name = nullptr;
  CONVOY_NCCL_FUNCTIONS(CONVOY_DECLARE)  // NOLINT(readability-identifier-naming): NCCL's names.
#undef CONVOY_DECLARE
};

}  // namespace convoy

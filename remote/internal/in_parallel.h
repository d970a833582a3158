// Spreads requests over several connections, since each spends most of its time waiting.
#pragma once

#include <cstddef>
#include <functional>

#include "absl/status/status.h"
#include "remote/internal/object_client.h"

namespace convoy {

// Calls `work` with each index below `count`, on up to `threads` threads of which the caller is
// one. Each thread has a client of its own. The first error stops the others, and is returned.
absl::Status InParallel(size_t count, size_t threads, const RemoteOptions& options,
                        const std::function<absl::Status(ObjectClient&, size_t index)>& work);

}  // namespace convoy

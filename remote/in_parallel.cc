#include "remote/internal/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "core/internal/cancellation.h"
#include "core/internal/exceptions.h"

namespace convoy {

absl::Status InParallel(size_t count, size_t threads, const RemoteOptions& options,
                        const std::function<absl::Status(ObjectClient&, size_t index)>& work) {
  Cancellation failed;
  RemoteOptions own_options = options;
  own_options.should_stop = [&] {
    return failed.cancelled() || (options.should_stop && options.should_stop());
  };
  std::atomic<size_t> next = 0;
  const auto run = [&] {
    ObjectClient client(own_options);
    for (size_t index = next++; index < count && !failed.cancelled(); index = next++) {
      const absl::Status status = CatchExceptions([&] { return work(client, index); });
      if (!status.ok()) failed.Cancel(status);
    }
  };
  {
    std::vector<std::jthread> others;
    while (others.size() + 1 < std::min(count, threads)) others.emplace_back(run);
    run();
  }
  return failed.reason();
}

}  // namespace convoy

#include "tests/support/ranks.h"

#include "tests/support/status_matchers.h"

namespace convoy::test {

void RunRanks(int size, const std::function<void(Job&)>& body, const RanksOptions& options) {
  const auto without_status = [&](Job& job) {
    body(job);
    return absl::OkStatus();
  };
  for (const RankResult& result : RunRanksWithStatus(size, without_status, options)) {
    EXPECT_OK(result.status);
  }
}

}  // namespace convoy::test

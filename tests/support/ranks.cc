#include "tests/support/ranks.h"

#include "tests/support/status_matchers.h"

namespace convoy::test {

void ExpectOnRanks(int size, const std::function<void(Job&)>& body, const RanksOptions& options) {
  for (const RankResult& result : RunRanks(size, body, options)) EXPECT_OK(result.status);
}

}  // namespace convoy::test

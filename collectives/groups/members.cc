#include "collectives/groups/members.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convoy {

Members Members::OfWholeJob(int rank, int size) {
  Members members{.job_ranks = std::vector<int>(size), .rank = rank};
  std::iota(members.job_ranks.begin(), members.job_ranks.end(), 0);
  return members;
}

std::string Members::ToString() const {
  constexpr size_t kMostListed = 8;
  const std::span listed = std::span(job_ranks).first(std::min(kMostListed, job_ranks.size()));
  const size_t more = job_ranks.size() - listed.size();
  return absl::StrCat(job_ranks.size() == 1 ? "rank " : "ranks ", absl::StrJoin(listed, ", "),
                      more == 0 ? "" : absl::StrCat(" and ", more, " more"));
}

}  // namespace convoy

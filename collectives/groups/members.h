// Which of a job's ranks a communicator has.
#pragma once

#include <string>
#include <vector>

namespace convoy {

struct Members {
  static Members OfWholeJob(int rank, int size);

  bool is_sub_group() const { return id != 0; }
  // Returns the job's ranks as text, such as "ranks 0, 2". A long list is cut short.
  std::string ToString() const;

  int id = 0;                  // It tells apart the groups of one rank. The whole job has 0.
  std::vector<int> job_ranks;  // Each member's rank in the job.
  int rank = 0;                // This rank's index among them.
};

}  // namespace convoy

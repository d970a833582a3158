#include "convoy/testing/ranks.h"

#include <thread>
#include <utility>

#include "collectives/internal/world.h"
#include "convoy/testing/fakes.h"
#include "core/internal/exceptions.h"
#include "job/internal/job_services.h"
#include "testing/ranks_on_files.h"

namespace convoy::test {

std::vector<RankResult> ranks_detail::RunRanks(int size,
                                               const std::function<absl::Status(Job&)>& body,
                                               const RanksOptions& options) {
  return RunRanksOnFiles(size, body, options, [](int /*rank*/) { return MakePosixFileSystem(); });
}

std::vector<RankResult> RunRanksOnFiles(
    int size, const std::function<absl::Status(Job&)>& body, const RanksOptions& options,
    const std::function<std::shared_ptr<FileSystem>(int rank)>& files) {
  if (size < 1 || size > 256) {
    return {{.status = absl::InvalidArgumentError("A test has 1 to 256 ranks."), .exit_code = 2}};
  }
  std::vector<std::unique_ptr<World>> worlds = MakeThreadWorlds(size, options.ranks_per_host);
  std::vector<RankResult> results(size);
  const auto run_rank = [&](int rank) {
    const auto recorder = std::make_shared<RecordingLogger>();
    Job job = JoinAsThread(std::move(worlds[rank]),
                           JobOptions{.logger = options.logger ? options.logger(rank) : recorder,
                                      .clock = options.clock ? options.clock(rank) : nullptr},
                           files(rank));
    RankResult& result = results[rank];
    result.status = CatchExceptions([&] { return body(job); });
    result.exit_code = job.Finish(result.status);
    result.log = recorder->lines();
  };
  {
    std::vector<std::jthread> threads(size);
    for (int rank = 0; rank < size; ++rank) threads[rank] = std::jthread(run_rank, rank);
  }
  return results;
}

Job MakeSoloJob(JobOptions options) {
  if (!options.logger) options.logger = std::make_shared<RecordingLogger>();
  return JoinAsThread(std::move(MakeThreadWorlds(1)[0]), std::move(options));
}

}  // namespace convoy::test

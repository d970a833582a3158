// Runs a test twice: with a run directory that all ranks see, and with one that only the chief
// does.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/session_manager/saver.h"
#include "gtest/gtest.h"
#include "testing/ranks_on_files.h"
#include "tests/checkpoint/store_file_systems.h"
#include "tests/session_manager/saver_fixture.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

// What one rank of a test has.
struct Rank {
  Rank(Job& joined, const SaverOptions& options, size_t layer_size)
      : job(joined),
        scaffold(job),
        model(Model::AddTo(scaffold, layer_size)),
        saver(scaffold, options) {}

  absl::Status SaveAndWait(int64_t step) {
    model.GoTo(step);
    CONVOY_RETURN_IF_ERROR(saver.Save(step));
    return saver.Wait();
  }

  Job& job;
  Scaffold scaffold;
  Model& model;
  Saver saver;
};

class SaverTest : public ::testing::TestWithParam<bool> {
 protected:
  using Path = std::filesystem::path;
  using Names = std::vector<std::string>;

  static bool shared() { return GetParam(); }

  // Returns the chief's log.
  Names Run(int size, const std::function<void(Rank&)>& body) {
    const auto files = [this](int rank) {
      return std::make_shared<HookedFileSystem>(
          [this, rank](const std::string& operation, const Path& path) {
            if (rank > 0 && !shared()) return absl::NotFoundError("Not mounted here");
            return before_ ? before_(rank, operation, path) : absl::OkStatus();
          });
    };
    const auto results = RunRanksOnFiles(
        size,
        [&](Job& job) {
          Rank rank(job, options_, layer_size_);
          body(rank);
          return absl::OkStatus();
        },
        ranks_options_, files);
    for (const RankResult& result : results) EXPECT_OK(result.status);
    return results.front().log;
  }

  void SaveSteps(int size, const std::vector<int64_t>& steps) {
    Run(size, [&](Rank& rank) {
      for (const int64_t step : steps) EXPECT_OK(rank.SaveAndWait(step));
    });
  }

  Names ExpectResumeFrom(int size, int64_t step) {
    return Run(size, [&](Rank& rank) {
      EXPECT_THAT(rank.saver.Restore(), IsOkAndHolds(step));
      EXPECT_TRUE(rank.model.IsAt(step));
      EXPECT_EQ(rank.model.restores, 1);
    });
  }

  Path Checkpoint(int64_t step) const {
    return options_.run_dir / "checkpoints" / absl::StrCat("step-", step);
  }
  static Names List(const Path& path) { return MakePosixFileSystem()->List(path).value(); }
  Names Folders() const { return List(options_.run_dir / "checkpoints"); }

  TempDirectory temp_;
  SaverOptions options_{.run_dir = temp_ / "run"};
  RanksOptions ranks_options_;
  size_t layer_size_ = 20'000;
  // Called before every file operation.
  std::function<absl::Status(int rank, const std::string& operation, const Path& path)> before_;
};

}  // namespace convoy::test

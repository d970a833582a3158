// A test fixture and matchers for running convoy's GPU code on the stand-in for CUDA and NCCL.
#pragma once

#include <cstdlib>
#include <functional>
#include <vector>

#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "tests/gpu/gpu_memory.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

// Ranks as threads, each with one of the stand-in's GPUs.
class StandInFixture : public ::testing::Test {
 protected:
  StandInFixture() {
    setenv("STAND_IN_DIR", folder_.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    stand_in::TakeNcclCounts();
  }

  static std::vector<RankResult> OnGpus(
      int ranks, const std::function<absl::Status(Job&, const Stream&)>& body) {
    return RunRanks(ranks, [&](Job& job) {
      ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
      return body(job, Stream());
    });
  }

  TempDirectory folder_;
};

inline void PrintTo(const RankResult& result, std::ostream* out) { *out << result.status; }

inline auto AllEndWith(const ::testing::Matcher<absl::Status>& matcher) {
  return ::testing::Each(::testing::Field("status", &RankResult::status, matcher));
}

}  // namespace convoy::test

// The conformance test for an input format. It works with any test framework, and needs no job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "convoy/input/detail/any_source.h"
#include "convoy/input/source.h"

namespace convoy::test {

// Options of CheckFormat.
struct FormatCheckOptions {
  // How many samples the data has. Without it, a sample that is always left out goes unnoticed.
  std::optional<int64_t> samples;
  // An epoch is followed for at most this many samples. Of a longer one, or one without an end, the
  // check cannot tell whether it has every sample once.
  int64_t most_samples = 2000;
  // At how many places of each epoch a resume is tried, at most. Each reads the rest of the epoch.
  int64_t resumes = 32;
};

namespace format_check_detail {

absl::Status CheckFormat(const detail::AnyFormat& format,
                         const std::function<std::string(const void* sample)>& describe,
                         const FormatCheckOptions& options);

}  // namespace format_check_detail

// Checks all that a pipeline relies on, and returns an error that describes the first fault:
//
// - The order depends only on the seed and the epoch: not on the batch size, on the process, or on
//   other streams. It changes with both if shuffled, and with neither otherwise.
// - Each epoch has every sample once, and each sample has a seed of its own.
// - A new source goes on exactly from any bookmark, and from the start of any epoch.
// - Samples stay valid while the stream goes on.
// - The fingerprints repeat, and tell a shuffled source from one that is not.
// - With Sharding::kByFile, two ranks divide the samples between them, or the format refuses.
//
// `describe` turns a `const Format::Sample&` into a std::string that shows its content, and that
// differs between any two samples. Give the format small data of at least 20 samples. With shards,
// use several, and a shuffle window of a few samples, so that resumes land inside the shards.
template <InputFormat Format, typename Describe>
absl::Status CheckFormat(const Format& format, const Describe& describe,
                         const FormatCheckOptions& options = {}) {
  const auto describe_any = [&](const void* sample) {
    return std::string(describe(*static_cast<const typename Format::Sample*>(sample)));
  };
  return format_check_detail::CheckFormat(detail::EraseFormat(format), describe_any, options);
}

}  // namespace convoy::test

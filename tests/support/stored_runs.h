// The run directories in tests/fixtures, which earlier releases wrote and every later one resumes.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace convoy::test {

// Copies the sample to `run_dir`. A sample is never written anew: for a new format, add a test with
// a new name. Its first run has `write` make the sample, and fails so that it gets looked at.
void CopyStoredRun(const std::string& name, const std::filesystem::path& run_dir,
                   const std::function<void(const std::filesystem::path&)>& write);

// The newest checkpoints of the two have the same tensors, with floats equal within rounding. Of
// those whose names hold `unlike`, only the specs are compared.
void ExpectSameState(const std::filesystem::path& actual, const std::filesystem::path& expected,
                     const std::string& unlike = "");

}  // namespace convoy::test

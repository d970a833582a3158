// Writes tar archives for tests, and reads WebDataset samples back as text.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "convoy/input/webdataset.h"

namespace convoy::test {

// Returns an archive of files, each a name and a content, in the ustar format. A file of up to 512
// bytes takes 1024 with its header, and the end marker takes the last 1024.
std::string Tar(const std::vector<std::pair<std::string, std::string>>& files);
// Returns an archive of `count` samples, whose keys count up from `first`. Each has its key in a
// "cls" file, and `bytes` of noise in a "bin" file.
std::string TarOfNumbers(int first, int count, int bytes = 100);

// Both add a checksum.
std::string Gzipped(const std::string& bytes);
std::string Zstd(const std::string& bytes);

// Returns the key, and for each file "EXTENSION=SIZE:SUM" with the sum of its bytes.
std::string Describe(const WebSample& sample);

struct ReadSamples {
  std::vector<std::string> keys;
  std::vector<std::string> described;
  absl::Status status;  // It is OK if the reader has reached the end.
  Damage damage;
};
ReadSamples ReadAll(const WebDataset& data);

}  // namespace convoy::test

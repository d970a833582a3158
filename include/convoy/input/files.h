// What input formats need of their files: listing them, dividing them among ranks, and telling
// whether they have changed. Nothing here communicates between ranks, and any thread may call it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "convoy/input/source.h"
#include "convoy/remote/objects.h"

namespace convoy {

// One file of a data set.
struct ListedFile {
  // What ObjectReader::Open takes, which reads local files and URLs alike.
  ObjectInfo object() const { return {url.empty() ? path : url, size, version}; }

  // Where the file is. A URL stands here without its secrets, so messages may show it.
  std::string path;
  // Its size in bytes.
  uint64_t size = 0;
  // For a file on a server, these are its ObjectInfo::location and version.
  std::string url;
  std::string version;
};

// Lists the regular files that the paths or globs match, each once. They come in the order of the
// patterns, and within a pattern sorted bytewise by path, whatever the locale. A pattern that
// matches no file is an error. A pattern may also be a URL, as MatchObjects takes it.
absl::StatusOr<std::vector<ListedFile>> ListFiles(const std::vector<std::string>& patterns);

// Returns NotFound if one of `files` has a name like train-00003-of-00008 and another shard of that
// set is missing, on disk or in S3. The other shards need not be among `files`.
absl::Status CheckShardsExist(const std::vector<ListedFile>& files);

// Returns the files that a source with these options reads. With Sharding::kByFile that is every
// Nth file for each of N ranks, and otherwise all of them. It is an error if a rank would get none.
absl::StatusOr<std::vector<ListedFile>> FilesOfRank(const std::vector<ListedFile>& files,
                                                    const SourceOptions& options);

// Returns a hash of `settings` and of the files' names and sizes, for Source::fingerprint. It
// leaves out the folders, since the data may be moved, or have another path on another host.
uint64_t FingerprintOfNames(uint64_t settings, const std::vector<ListedFile>& files);

// Returns a checksum of the files' content, for Source::fingerprint_of_content. It covers every
// byte if the files hold up to 64 MiB in all. Otherwise it samples about that much: each file's
// start, its end, and evenly spaced blocks in between.
absl::StatusOr<uint64_t> FingerprintOfContent(const std::vector<ListedFile>& files);

}  // namespace convoy

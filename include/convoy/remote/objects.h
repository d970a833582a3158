// Finds and reads objects: local files, objects in S3 (s3://bucket/key) and files on a web server
// (https:// or http://), all in the same way. docs/object-storage.md lists the AWS_* variables that
// give S3's endpoint and credentials.
//
// Nothing here needs a job or involves other ranks, and any thread may call the functions. libcurl
// is loaded when the first URL is used, so a program that reads only local files does not need it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "convoy/remote/url.h"

namespace convoy {

// How long a call waits for a server. A request that fails in a way that may pass, such as a lost
// connection or the status 503, is repeated after a pause that doubles from 0.1 up to 20 seconds.
// The call returns Unavailable when its attempts are used up.
struct RemoteOptions {
  // Is asked about 20 times a second during every wait, possibly by several threads at once. When
  // it returns true, the call returns Cancelled. What it refers to must outlive an ObjectReader.
  std::function<bool()> should_stop;
  // How many attempts in a row may fail. Defaults to AWS_MAX_ATTEMPTS, or 10.
  std::optional<int> attempts;
  // How long an attempt may wait for the next 4 KiB before it counts as failed.
  absl::Duration stall_timeout = absl::Seconds(30);
};

// An object as it was when it was looked up.
struct ObjectInfo {
  // The path or URL. It may hold secrets, so show and store name() instead.
  std::string location;
  uint64_t size = 0;
  // A text that changes when the contents do: the server's ETag, or else its Last-Modified. It is
  // empty for a local file, and if the server gives neither.
  std::string version;

  std::string name() const { return WithoutSecrets(location); }
};

// Looks up one object. Returns NotFound if there is none, and PermissionDenied if access is
// refused.
absl::StatusOr<ObjectInfo> StatObject(const std::string& location,
                                      const RemoteOptions& options = {});

// Looks up many objects, and returns them in the same order. Those in one folder of S3 take one
// listing, and other URLs are asked several at a time. It fails if any is missing.
absl::StatusOr<std::vector<ObjectInfo>> StatObjects(const std::vector<std::string>& locations,
                                                    const RemoteOptions& options = {});

// Returns the objects of S3 that a pattern such as "s3://bucket/train-*.tar" matches, sorted
// bytewise. As in a shell, *, ? and [...] match no slash, nor the dot that begins a name. An object
// whose name is the pattern itself is the only match. Any other URL stands for one object, since
// web servers have no listings. The result is empty if nothing matches.
absl::StatusOr<std::vector<ObjectInfo>> MatchObjects(const std::string& url_pattern,
                                                     const RemoteOptions& options = {});

// Reads one object at any offset. Reads that follow one another share a request, and a request that
// breaks is resumed where it was. A reader holds one connection and a few MiB at most, and may be
// idle for any time. One thread at a time may use it.
class ObjectReader {
 public:
  // Opens an object that a function above has returned. For a URL this sends no request yet.
  static absl::StatusOr<std::unique_ptr<ObjectReader>> Open(ObjectInfo object,
                                                            RemoteOptions options = {});
  virtual ~ObjectReader() = default;

  // Fills `out` with the bytes at `offset`, and returns their count, which is less than the size of
  // `out` only at the end of the object. It never mixes two versions of a URL's object: once the
  // server has another size or version than the ObjectInfo, it returns FailedPrecondition.
  virtual absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<std::byte> out) = 0;
};

}  // namespace convoy

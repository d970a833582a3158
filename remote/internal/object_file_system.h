// Shows the objects under a URL as a read-only FileSystem, so that the readers of checkpoints and
// weights work on them unchanged.
#pragma once

#include <memory>
#include <string>

#include "convoy/remote/objects.h"
#include "core/internal/file_system.h"

namespace convoy {

// The paths of the result are URLs WithoutSecrets, so a reader's errors may show them. Each request
// gets the user, the password and the query of `url` back. On a web server, List returns NotFound.
std::shared_ptr<FileSystem> MakeObjectFileSystem(const std::string& url, RemoteOptions options);

// Returns the file system that `location` lies in, and its path there. For a local path those are
// the real file system and the path itself.
struct StoragePlace {
  std::shared_ptr<FileSystem> files;
  FileSystem::Path path;
};
StoragePlace PlaceOf(const FileSystem::Path& location, const RemoteOptions& options = {});

}  // namespace convoy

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

}  // namespace convoy

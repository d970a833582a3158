// Tells URLs from paths, and keeps the secrets that a URL can hold out of sight. These functions do
// no I/O, and any thread or rank may call them.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

// Returns whether `location` begins with a scheme and "://", as "s3://bucket/key" does. convoy can
// read s3://, https:// and http://, and refuses the other schemes by name.
bool IsUrl(absl::string_view location);

// Returns `text`, which is a location or one word of a command line, in the form in which it may be
// shown or stored. Each URL in it loses its user and password. An http:// or https:// URL also
// loses its query and all text after it, since that is where a presigned URL has its signature.
// Text without a URL is unchanged.
std::string WithoutSecrets(absl::string_view text);

// Overwrites each of a program's arguments with its form WithoutSecrets, so that a list of
// processes no longer shows the secrets. Call it in main, once the arguments have been copied.
void EraseSecrets(int argc, char** argv);

}  // namespace convoy

// The flag --config, which reads other flags from a TOML file.
#pragma once

#include <CLI/CLI.hpp>

namespace convoy::train {

// Adds --config to `app`. The file's keys are the names of `app`'s flags, with hyphens or
// underscores. The command line wins over the file, and a key that is no flag is an error.
void AddConfigFile(CLI::App& app);

}  // namespace convoy::train

// A scheduler, or a host that shuts down, may signal every process of a job. If that ended one of
// mpirun's daemons, or the ssh or shell that waits for one, mpirun would kill the ranks in their
// save. So daemons start through a hidden subcommand, which blocks the signals and lets ssh go.
#pragma once

#include <string>

namespace convoy {

// What mpirun is to put before its daemon's name.
std::string ShieldPrefix();

}  // namespace convoy

// The name and the processor of the host that this process runs on, and the cores that the process
// may use.

#pragma once

#include <string>

namespace convoy {

std::string HostName();
// Returns the model of the host's processor, as its maker names it.
std::string ProcessorName();
// Returns how many cores this process may run on, according to its CPU affinity.
int AllowedCores();

}  // namespace convoy

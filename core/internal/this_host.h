#pragma once

#include <string>

namespace convoy {

std::string HostName();
// How many cores this process may run on.
int AllowedCores();

}  // namespace convoy

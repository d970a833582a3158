#include "core/internal/this_host.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <climits>

namespace convoy {

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "an unnamed host";
}

int AllowedCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace convoy

#include "core/internal/this_host.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>

#include "absl/strings/ascii.h"

namespace convoy {

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "an unnamed host";
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    // Arm's processors have a number for their design, and no name.
    if (!line.starts_with("model name") && !line.starts_with("CPU part")) continue;
    return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "unknown";
}

int AllowedCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace convoy

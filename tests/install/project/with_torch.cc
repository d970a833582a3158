// Includes little of libtorch, whose whole API takes half a minute to compile.
#include <c10/core/Device.h>

#include <string>

#include "convoy/core/version.h"

#if !__has_include("convoy/torch/data_parallel.h") || !__has_include(<torch/torch.h>)
#error "convoy::torch does not bring its headers, or libtorch's."
#endif

int main() {
  return c10::Device("cpu").is_cpu() && !std::string(convoy::Version()).empty() ? 0 : 1;
}

// Reads the calling thread's autocast. It is implemented in autocast.cc.
#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

namespace convoy {

struct AutocastSetting {
  bool enabled;
  c10::ScalarType dtype;
};

AutocastSetting ReadAutocast(c10::DeviceType device);

}  // namespace convoy

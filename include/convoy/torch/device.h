// Where a libtorch program computes.
#pragma once

#include <c10/core/Device.h>

#include "convoy/session_manager/job.h"

namespace convoy {

// Job::ChooseDevice for libtorch, which may itself lack CUDA. Every rank calls it, once, and then
// moves its model and its batches to the result.
absl::StatusOr<c10::Device> ChooseTorchDevice(Job& job, DeviceChoice choice = DeviceChoice::kAuto);

}  // namespace convoy

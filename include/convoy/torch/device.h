// Chooses the device, CPU or GPU, on which a libtorch program computes.
#pragma once

#include <c10/core/Device.h>

#include "convoy/session_manager/job.h"

namespace convoy {

// Calls Job::ChooseDevice, taking into account that libtorch may be built without CUDA, and returns
// this rank's device. Every rank calls it once, and then moves its model and batches to the device.
absl::StatusOr<c10::Device> ChooseTorchDevice(Job& job, DeviceChoice choice = DeviceChoice::kAuto);

}  // namespace convoy

// How the ranks come to one device for all, and each to a GPU of its own.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/internal/world.h"
#include "convoy/session_manager/job.h"
#include "job/device_offer.pb.h"

namespace convoy {

using wire::DeviceOffer;

// Finds out what this rank could compute on. The arguments are those of Job::ChooseDevice.
DeviceOffer ProbeDevices(DeviceChoice choice, absl::string_view obstacle, const Placement& at);

struct DeviceDecision {
  bool on_gpus = false;
  bool leaves_gpus_idle = false;
  std::string reason;  // Ends a sentence. Empty if the CPU was asked for.
};

// Takes all ranks' offers, and so gives all the same answer.
absl::StatusOr<DeviceDecision> DecideOnDevice(std::span<const DeviceOffer> offers);

}  // namespace convoy

// Decides whether a job trains on CPUs or on GPUs, and gives each rank a GPU of its own.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/internal/world.h"
#include "convoy/session_manager/job.h"
#include "job/device_offer.pb.h"

namespace convoy {

using wire::DeviceOffer;

// Finds out which devices this rank could use. Job::ChooseDevice explains `choice` and `obstacle`.
DeviceOffer ProbeDevices(DeviceChoice choice, absl::string_view obstacle, const Placement& at);

struct DeviceDecision {
  bool on_gpus = false;
  bool leaves_gpus_idle = false;
  // The reason for the decision, worded to follow "since". It is empty if the CPU was requested.
  std::string reason;
};

// Decides from the offers of all ranks, in rank order, so every rank gets the same result.
absl::StatusOr<DeviceDecision> DecideOnDevice(std::span<const DeviceOffer> offers);

}  // namespace convoy

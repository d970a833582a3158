// How the ranks come to one device for all, and each to a GPU of its own.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/world.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// What one rank has found on its host.
struct DeviceOffer {
  DeviceChoice choice = DeviceChoice::kAuto;
  std::string host;
  std::string obstacle;   // Why it cannot use a GPU; empty if it can.
  bool must_fix = false;  // The obstacle is a fault in the set-up, and no reason to use the CPU.
  bool has_hardware = false;  // Whether there seems to be a GPU, usable or not.
  int gpus = 0;
  int device = -1;       // -1 if there is none left for this rank.
  std::string identity;  // Of the GPU, as NCCL tells them apart.
  std::string nccl;      // Its version, and the settings that must be the same on all ranks.

  static DeviceOffer Probe(DeviceChoice choice, absl::string_view obstacle, const Placement& at);

  std::string Encode() const;
  static DeviceOffer Decode(const std::string& bytes);
};

struct DeviceDecision {
  bool on_gpus = false;
  bool leaves_gpus_idle = false;
  std::string reason;  // Ends a sentence. Empty if the CPU was asked for.
};

// Takes all ranks' offers, and so gives all the same answer.
absl::StatusOr<DeviceDecision> DecideOnDevice(std::span<const DeviceOffer> offers);

}  // namespace convoy

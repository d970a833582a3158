// What the rest of the library may do with a Communicator beyond its public methods. Get it from
// Communicator::services(). Unless a method says otherwise, it is for the thread that starts the
// communicator's collectives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "collectives/internal/memory.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

class GpuTransport;

class CollectiveServices {
 public:
  virtual ~CollectiveServices() = default;

  // Every rank calls these three collectives, which work in place.
  //
  // For flags. Between hosts, its cost grows only with the logarithm of the number of ranks.
  virtual Work BitwiseOr(std::span<std::byte> bits, absl::string_view label) = 0;
  // Gives every rank the chief's tensors, which lie all on the host or all on the GPU.
  virtual Work BroadcastFromChief(std::span<const Memory> tensors, absl::string_view label) = 0;
  // Each rank has its own RankSlice of each tensor, and gets the other ranks' slices.
  virtual absl::Status GatherSlices(std::span<const Memory> tensors, absl::string_view label) = 0;

  // How many collectives have been started.
  virtual uint64_t started() const = 0;

  // For a rank that has run out of input. Whatever collective the others start next ends with
  // EndOfInput, as does every later one on every rank until Resume. Returns once they know.
  virtual absl::Status Withdraw() = 0;
  virtual void Resume() = 0;
  // A barrier that also ends a withdrawal, whether that has been made or is still to come.
  virtual absl::Status Regroup(absl::string_view label) = 0;

  // `monitor` is called now and then during a long wait. An error from it fails the communicator.
  using WaitMonitor = std::function<absl::Status()>;
  virtual void SetWaitMonitor(WaitMonitor monitor) = 0;

  // While there is a reason, starting a collective is an error that gives the reason, even in a job
  // of one rank. Returns the previous reason. `reason` must outlive its use. See NoCollectives.
  virtual const char* SetRefusal(const char* reason) = 0;
  virtual bool refuses() const = 0;

  // Null unless the job has GPUs.
  virtual std::shared_ptr<GpuTransport> gpu() const = 0;

  // Another handle to the same communicator, which keeps it alive after the job has replaced it.
  virtual Communicator Share() = 0;

  // The rest is for the job, which owns the communicator.
  //
  // Call it once, while no collective runs.
  virtual void set_gpu(std::shared_ptr<GpuTransport> gpu) = 0;
  // Has a thread keep the collectives moving while the caller computes.
  virtual void SetBackgroundProgress(bool enabled) = 0;
  // Fails every unfinished and later collective. Any thread may call it.
  virtual void Abort(const absl::Status& reason) = 0;
};

}  // namespace convoy

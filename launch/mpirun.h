#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launch/hosts.h"
#include "launch/process.h"

namespace convoy {

struct MpirunOptions {
  std::string program;  // Default: that of the MPI that convoy was built with.
  std::vector<std::string> flags;
};

// One run of Open MPI's mpirun, 4.1 or 5, which no signal to the launcher's job reaches. Destroying
// it kills it, and removes its temporary files.
class Mpirun {
 public:
  // Runs `command` on each slot of `placement`, with `environment` as NAME=VALUE.
  static absl::StatusOr<std::unique_ptr<Mpirun>> Start(const MpirunOptions& options,
                                                       const HostList& placement,
                                                       const std::vector<std::string>& environment,
                                                       const std::vector<std::string>& command);

  // Use Start.
  Mpirun(Child child, Descriptor output) : child_(std::move(child)), output_(std::move(output)) {}
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun();

  // Its wait status, once it has ended.
  std::optional<int> Poll() { return child_.Poll(); }
  void Kill() { child_.Kill(); }
  // What it has printed so far, without its rules of dashes; the first 4 KiB.
  std::string Output() const;

 private:
  Child child_;
  Descriptor output_;
};

// Tries to start a process on each host, on all at once. Returns, by host, why that failed; empty
// where it worked. A signal ends the wait, and is left to be taken.
absl::StatusOr<std::vector<std::string>> ProbeHosts(const MpirunOptions& options,
                                                    const HostList& hosts, absl::Duration timeout);

}  // namespace convoy

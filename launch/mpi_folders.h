// The temporary folders that Open MPI uses for a job, in /dev/shm and /tmp. Every user of a host
// can make entries there, under any name. So these functions use, read and remove only real folders
// that belong to this user and in which nobody else can write, and they follow no link.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace convoy {

inline constexpr const char* kSharedMemory = "/dev/shm";

// Makes a private folder for one rank's shared memory, under a name that nobody can predict.
// `daemon` is mpirun's daemon on this host, or 0. Returns nothing if /dev/shm cannot be written.
std::optional<std::filesystem::path> MakeSharedMemoryFolder(const std::string& launch_id,
                                                            int attempt, pid_t daemon);

// Removes this host's shared memory of the launch's attempts up to `attempt`, and the folders of
// those attempts' daemons that have ended.
void RemoveSharedMemory(const std::string& launch_id, int attempt);

// Removes the temporary folders of the mpirun, or daemon of mpirun, that had this id on this host.
void RemoveMpirunFolders(pid_t pid);

// The same, for the daemon that started this process.
void RemoveOwnDaemonFolders(pid_t daemon);

// mpirun and its daemons give their folders predictable names, and accept a folder that is already
// there. For a process that one of them started, returns an error if that folder is not private.
absl::Status CheckMpirunFolder();

}  // namespace convoy

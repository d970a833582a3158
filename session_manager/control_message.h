// What the processes of a job say over its control channel. Each rank's FailureProtocol talks to
// the Arbiter; under `convoy run`, each rank's agent talks to the launcher as well.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace convoy {

// Changes whenever a message does.
inline constexpr int kControlVersion = 3;

inline constexpr absl::Duration kPulseInterval = absl::Milliseconds(200);
// How long the ranks get to unwind, once one of them is leaving a failed job.
inline constexpr absl::Duration kLeavingGrace = absl::Seconds(3);
// How much longer than the hang timeout a process waits for a pulse before it ends itself.
inline constexpr absl::Duration kOrphanMargin = absl::Seconds(2);

// A message is its type, and then the fields that are listed here. A round counts the recoveries
// inside the process.
enum class Say : uint8_t {
  // From a rank.
  kHello,         // kControlVersion, rank, host.
  kHeartbeat,     // Heartbeat.
  kFailed,        // Round, encoded error.
  kWantsToRetry,  // Round.
  kLeaving,       // Round, the rank's error as plain text if it is its own and has no location.
  kFinished,      // Whether it was preempted. Every rank is known to have come to the end.
  kGoodbye,       // The job is over, so this link's end is no crash.
  // To the ranks.
  kPulse,    // How long silence may last. To be answered. Agents get it too.
  kVerdict,  // The encoded first error of the round.
  kRetry,    // Every rank wants to: the next round begins.
  kNoRetry,  // A rank is leaving.
  kOver,     // The encoded outcome, which has been recorded.
  kPreempt,
  kSave,
  // From an agent.
  kAgentHello,   // kControlVersion, rank, host.
  kAgentAlive,   // Whether the rank's process is stopped.
  kAgentSignal,  // Its number.
  kOutput,       // Descriptor, bytes.
  kExited,       // Wait status.
  // To an agent.
  kStart,    // AgentOrders.
  kSuspend,  // Stop the rank until the next pulse, however long that takes.
  kRelease,  // End the rank and clean up.
};

struct Heartbeat {
  uint64_t progress = 0;
  bool waiting = false;
  bool training = false;  // From a session's first step until it is closed.
  bool preempting = false;
  bool heeds_preemption = false;  // A session, or the like, has looked for one.
  bool saving = false;            // Writing a checkpoint that all ranks have begun.
  int64_t step = -1;              // Being made, or last made; -1 for none.
  std::string place;
  absl::Duration hang_timeout;
  absl::Duration startup_timeout;
  absl::Duration step_time;        // Spent by this process on steps that were not rolled back.
  absl::Duration saved_step_time;  // The part of it that a checkpoint holds.
  // The program has a Saver and a loop of its own, whose steps convoy does not see.
  bool runs_own_loop = false;
  // The checkpoint that holds every step of this rank, once it is committed. Empty if there is
  // none. A rank that is preempting sends a heartbeat whenever this changes, so that it is never
  // stale.
  std::string current_checkpoint;
  std::string job_id;  // See JobSettings.

  static auto Fields(auto& self) {
    return std::tie(self.progress, self.waiting, self.training, self.preempting,
                    self.heeds_preemption, self.saving, self.step, self.place, self.hang_timeout,
                    self.startup_timeout, self.step_time, self.saved_step_time, self.runs_own_loop,
                    self.current_checkpoint, self.job_id);
  }
};

// Fields are numbers, durations, strings, lists of strings, and structs that list their Fields.
// Numbers keep the byte order of the host, which MPI too requires all hosts to share.
template <typename T>
void PackField(std::string& bytes, const T& field) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    const auto number = static_cast<int64_t>(field);
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
  } else if constexpr (std::is_same_v<T, absl::Duration>) {
    PackField(bytes, absl::ToInt64Microseconds(field));
  } else if constexpr (std::is_same_v<T, std::string>) {
    PackField(bytes, field.size());
    bytes += field;
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    PackField(bytes, field.size());
    for (const std::string& item : field) PackField(bytes, item);
  } else {
    std::apply([&](const auto&... inner) { (PackField(bytes, inner), ...); }, T::Fields(field));
  }
}

std::string Pack(Say type, const auto&... fields) {
  std::string bytes(1, static_cast<char>(type));
  (PackField(bytes, fields), ...);
  return bytes;
}

// Reads a message, which must outlive it. Fields that are cut off read as zero or empty.
class ControlMessage {
 public:
  explicit ControlMessage(absl::string_view bytes)
      : type_(bytes.empty() ? Say::kPulse : static_cast<Say>(bytes.front())),
        rest_(bytes.substr(bytes.empty() ? 0 : 1)) {}

  Say type() const { return type_; }

  template <typename T>
  T Next() {
    T field{};
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      int64_t number = 0;
      const absl::string_view bytes = Take(sizeof(number));
      if (bytes.size() == sizeof(number)) std::memcpy(&number, bytes.data(), sizeof(number));
      field = static_cast<T>(number);
    } else if constexpr (std::is_same_v<T, absl::Duration>) {
      field = absl::Microseconds(Next<int64_t>());
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = std::string(Take(Next<size_t>()));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      for (auto left = Next<size_t>(); left > 0 && !rest_.empty(); --left) {
        field.push_back(Next<std::string>());
      }
    } else {
      std::apply([this](auto&... inner) { (this->Read(inner), ...); }, T::Fields(field));
    }
    return field;
  }

 private:
  template <typename T>
  void Read(T& field) {
    field = Next<T>();
  }

  absl::string_view Take(size_t size) {
    const absl::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Say type_;
  absl::string_view rest_;
};

}  // namespace convoy

// Times saves and restores of one size of state, beside a plain copy and a plain write of it, and
// prints one line of JSON. compare.py makes the report.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/scaffold.h"
#include "core/internal/macros.h"
#include "state/internal/borrower.h"

namespace convoy {
namespace {

constexpr size_t kMebibyte = 1 << 20;
constexpr size_t kTensorBytes = 4 * kMebibyte;

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

using Samples = std::map<std::string, std::vector<double>>;

double PeakMebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

absl::Status WriteAndSync(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return absl::InternalError("Cannot create " + path.string());
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) == 0 && written) return absl::OkStatus();
  return absl::InternalError("Cannot write " + path.string());
}

// Outside the timings, so that no contestant pays for what another left behind.
void RemoveAndSettle(const std::filesystem::path& path) {
  std::filesystem::remove_all(path);
  sync();
}

// Lends its tensors as the libtorch adapter does, which is the costlier way: the program promises
// nothing, so the save protects their pages.
class Weights final : public State {
 public:
  explicit Weights(std::span<float> all) {
    for (size_t size = 0; !all.empty(); all = all.subspan(size)) {
      size = std::min(all.size(), kTensorBytes / sizeof(float));
      tensors_.push_back(all.first(size));
    }
  }

  absl::Status Save(StateWriter& writer) const override {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      dynamic_cast<Borrower&>(writer).WriteWatched(
          absl::StrCat(i), tensors_[i], std::nullopt, {.must_be_finite = true},
          [](const std::weak_ptr<Loan>& /*loan*/) { return nullptr; });
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (size_t i = 0; i < tensors_.size(); ++i) reader.Read(absl::StrCat(i), tensors_[i]);
    return absl::OkStatus();
  }

 private:
  std::vector<std::span<float>> tensors_;
};

// Stands for a forward and a backward pass, which between them read the state three times. That is
// about the shortest that a real step can be.
void ReadLikeAStep(std::span<const float> state) {
  uint32_t bits = 0;
  for (int pass = 0; pass < 3; ++pass) {
    for (const float& value : state) bits += std::bit_cast<uint32_t>(value);
    asm volatile("" : "+r"(bits) : : "memory");  // Keeps the compiler from dropping a pass.
  }
}

// Stands for an update, as far as a save can slow one down: it writes to every page.
void WriteLikeAnUpdate(std::span<float> state) {
  for (size_t i = 0; i < state.size(); i += 1024) {
    volatile float& value = state[i];
    value = +value;
  }
}

// Returns the time that the calling thread takes for a step, including a save before it if `saver`
// is given. `wait_ms` gets the part that it spends in Save and in the wait before the update.
absl::StatusOr<double> TimeStep(Job& job, std::span<float> state, Saver* saver, int64_t step,
                                double& wait_ms) {
  const Stopwatch all;
  if (saver != nullptr) CONVOY_RETURN_IF_ERROR(saver->Save(step));
  wait_ms = all.milliseconds();
  ReadLikeAStep(state);
  const Stopwatch waiting;
  CONVOY_RETURN_IF_ERROR(job.AwaitLentTensors());
  wait_ms += waiting.milliseconds();
  WriteLikeAnUpdate(state);
  return all.milliseconds();
}

absl::Status Measure(Job& job, const std::filesystem::path& directory, size_t mebibytes, int rounds,
                     Samples& samples) {
  std::vector<float> state(mebibytes * kMebibyte / sizeof(float));
  std::iota(state.begin(), state.end(), 0.0F);
  std::vector<float> copy = state;
  Scaffold scaffold(job);
  scaffold.AddState("model", std::make_shared<Weights>(state));
  const double memory_before = PeakMebibytes();

  Saver saver(scaffold, {.run_dir = directory});
  CONVOY_RETURN_IF_ERROR(saver.Restore().status());
  for (int round = 0; round <= rounds; ++round) {
    // The first save has to get its memory from the system, and is reported apart.
    const std::string which = round == 0 ? "first_" : "";
    const Stopwatch copying;
    std::memcpy(copy.data(), state.data(), mebibytes * kMebibyte);
    samples[which + "copy_ms"].push_back(copying.milliseconds());

    const Stopwatch writing;
    CONVOY_RETURN_IF_ERROR(WriteAndSync(directory / "plain", std::as_bytes(std::span(copy))));
    samples[which + "write_ms"].push_back(writing.milliseconds());
    RemoveAndSettle(directory / "plain");

    double wait_ms = 0;
    CONVOY_ASSIGN_OR_RETURN(const double plain_ms, TimeStep(job, state, nullptr, round, wait_ms));
    const Stopwatch saving;
    CONVOY_ASSIGN_OR_RETURN(const double saving_ms, TimeStep(job, state, &saver, round, wait_ms));
    samples[which + "step_ms"].push_back(plain_ms);
    samples[which + "wait_ms"].push_back(wait_ms);
    // The step itself may be slower too, since it shares the memory's bandwidth with the copy.
    samples[which + "stall_ms"].push_back(std::max(wait_ms, saving_ms - plain_ms));
    CONVOY_RETURN_IF_ERROR(saver.Wait());
    samples[which + "durable_ms"].push_back(saving.milliseconds());

    const Stopwatch restoring;
    CONVOY_RETURN_IF_ERROR(saver.Restore().status());
    samples[which + "restore_ms"].push_back(restoring.milliseconds());
    RemoveAndSettle(directory / "checkpoints" / absl::StrCat("step-", round));
  }
  samples["extra_mib"] = {PeakMebibytes() - memory_before};
  return state == copy ? absl::OkStatus() : absl::InternalError("A restore changed the state");
}

absl::Status Run(Job& job, const std::vector<std::string>& arguments) {
  size_t mebibytes = 0;
  int rounds = 0;
  if (job.size() != 1 || arguments.size() != 3 || std::filesystem::exists(arguments[0]) ||
      !absl::SimpleAtoi(arguments[1], &mebibytes) || !absl::SimpleAtoi(arguments[2], &rounds)) {
    return absl::InvalidArgumentError(
        "Usage, on one rank: convoy-bench-checkpoint NEW_DIRECTORY MEBIBYTES ROUNDS");
  }
  Samples samples;
  CONVOY_RETURN_IF_ERROR(Measure(job, arguments[0], mebibytes, rounds, samples));
  const char* separator = "{";
  for (const auto& [name, values] : samples) {
    std::cout << separator << '"' << name << "\": [" << absl::StrJoin(values, ", ") << ']';
    separator = ", ";
  }
  std::cout << "}\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace convoy

int main(int argc, char** argv) {
  return convoy::Main([&](convoy::Job& job) { return convoy::Run(job, {argv + 1, argv + argc}); });
}

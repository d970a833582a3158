// Times saves and restores of one size of state, beside a plain copy and a plain write of it, and
// prints one line of JSON. compare.py makes the report.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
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

absl::Status Measure(Job& job, const std::filesystem::path& directory, size_t mebibytes, int rounds,
                     Samples& samples) {
  std::vector<float> state(mebibytes * kMebibyte / sizeof(float));
  std::iota(state.begin(), state.end(), 0.0F);
  std::vector<float> copy = state;
  Scaffold scaffold(job);
  for (std::span rest(state); !rest.empty();) {
    const size_t size = std::min(rest.size(), kTensorBytes / sizeof(float));
    scaffold.AddVariable(absl::StrCat("model/", rest.size()), rest.first(size),
                         {.must_be_finite = true});
    rest = rest.subspan(size);
  }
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

    const Stopwatch saving;
    CONVOY_RETURN_IF_ERROR(saver.Save(round));
    samples[which + "stall_ms"].push_back(saving.milliseconds());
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

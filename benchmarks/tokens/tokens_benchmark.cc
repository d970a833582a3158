// Both sides of compare.py: steps that only take batches of 16-bit tokens, widened to 64 bits.
//
//   convoy-bench-tokens pipeline|loop|copy PATTERN WINDOWS STEPS PAUSE_MICROSECONDS
//
// `loop` draws and reads the windows in the step, without the threads of a pipeline.
// `copy` is a plain loop that copies the same windows from one map of the file, without threads or
// checks. It is handed their places. Each step ends with the pause, which stands for a GPU's work.
// Prints a JSON object.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/tokens.h"
#include "convoy/monitored/coordinated_session.h"
#include "core/internal/descriptor.h"

namespace {

using Clock = std::chrono::steady_clock;
using Batch = std::shared_ptr<int64_t[]>;

constexpr int64_t kContext = 1024;
constexpr int64_t kWindow = kContext + 1;

Batch NewBatch(int64_t windows) {
  return std::make_unique_for_overwrite<int64_t[]>(windows * kWindow);
}

// Returns a figure of /proc/self/status, in KiB.
int64_t StatusFigure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name) continue;
  int64_t figure = 0;
  status >> figure;
  return figure;
}

// The steps, and what they measure.
struct Steps {
  void Take(const Batch& batch) {
    if (taken++ == 0) first_batch = Clock::now();
    for (int64_t i = 0; i < windows; ++i) sum += batch[(i * kWindow) + i % kWindow];
    if (pause > 0) std::this_thread::sleep_for(std::chrono::microseconds(pause));
    if (taken < count) return;
    last_batch = Clock::now();
    own_kib = StatusFigure("RssAnon:") + StatusFigure("VmPTE:");
  }

  void Print() const {
    using Seconds = std::chrono::duration<double>;
    absl::PrintF(
        "{\"sum\": %d, \"start_seconds\": %f, \"tokens_a_second\": %f, \"own_kib\": %d, "
        "\"peak_kib\": %d}\n",
        sum, Seconds(first_batch - start).count(),
        static_cast<double>((count - 1) * windows * kContext) /
            Seconds(last_batch - first_batch).count(),
        own_kib, StatusFigure("VmHWM:"));
  }

  int64_t windows = 0;
  int64_t count = 0;
  int64_t pause = 0;
  int64_t taken = 0;
  int64_t sum = 0;
  int64_t own_kib = 0;  // The memory that is not the page cache's.
  Clock::time_point start = Clock::now();
  Clock::time_point first_batch;
  Clock::time_point last_batch;
};

Batch ReadBatch(const convoy::TokenFiles& files, std::span<const convoy::TokenWindow> windows) {
  Batch batch = NewBatch(std::ssize(windows));
  convoy::ThrowIfFailed(files.Read(windows, {batch.get(), windows.size() * kWindow}));
  return batch;
}

// Calls `take` with the windows of each step, in the order that a pipeline has.
void DrawWindows(const convoy::TokenFiles& files, const Steps& steps, const auto& take) {
  const std::atomic<bool> stop = false;
  const auto source = files.MakeSource({}).value();
  const auto stream = source->Open({}, stop).value();
  for (int64_t drawn = 0; drawn < steps.count;) {
    const auto windows = stream->Draw(steps.windows).value().samples;
    if (std::ssize(windows) < steps.windows) continue;
    take(windows);
    ++drawn;
  }
}

absl::Status RunPipeline(convoy::Job& job, const convoy::TokenFiles& files, Steps& steps) {
  const auto read = [files](std::span<const convoy::TokenWindow> windows) {
    return ReadBatch(files, windows);
  };
  convoy::Scaffold scaffold(job);
  const auto input =
      convoy::AddPipeline(scaffold, files,
                          {.global_batch = steps.windows, .threads = 1, .prefetch = 1}, read)
          .value();
  const auto take =
      scaffold.AddTrainOp("take", [&](const Batch& batch) { steps.Take(batch); }, input.batch());
  const auto session = convoy::CoordinatedSession::Create(scaffold).value();
  while (steps.taken < steps.count && !session->ShouldStop()) session->Run(take).IgnoreError();
  return session->Close();
}

absl::Status RunCopy(const std::string& path, const convoy::TokenFiles& files, Steps& steps) {
  std::vector<std::vector<convoy::TokenWindow>> batches;
  DrawWindows(files, steps, [&](const auto& windows) { batches.push_back(windows); });

  const convoy::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const void* map =
      mmap(nullptr, std::filesystem::file_size(path), PROT_READ, MAP_SHARED, file.get(), 0);
  if (map == MAP_FAILED) return absl::InternalError("Cannot map " + path);
  for (const std::vector<convoy::TokenWindow>& windows : batches) {
    const Batch batch = NewBatch(steps.windows);
    int64_t* out = batch.get();
    for (const convoy::TokenWindow& window : windows) {
      out = std::copy_n(static_cast<const uint16_t*>(map) + window.first_token, kWindow, out);
    }
    steps.Take(batch);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    return bench::Answer(
        argc, argv, "convoy-bench-tokens",
        "convoy-bench-tokens pipeline|loop|copy PATTERN WINDOWS STEPS PAUSE_MICROSECONDS");
  }
  const std::vector<std::string> words(argv + 1, argv + argc);
  return convoy::Main([&](convoy::Job& job) {
    Steps steps{.windows = std::stoll(words[2]),
                .count = std::stoll(words[3]),
                .pause = std::stoll(words[4])};
    const convoy::TokenFiles files =
        convoy::TokenFiles::Open(
            {.corpora = {{{words[1]}}}, .context = kContext, .vocabulary = 1 << 16})
            .value();
    if (words[0] == "loop") {
      DrawWindows(files, steps,
                  [&](const auto& windows) { steps.Take(ReadBatch(files, windows)); });
    } else {
      convoy::ThrowIfFailed(words[0] == "copy" ? RunCopy(words[1], files, steps)
                                               : RunPipeline(job, files, steps));
    }
    steps.Print();
  });
}

#include "examples/mnist/records.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "convoy/input/example.h"

namespace mnist {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPixels = kSide * kSide;

void WriteSplit(const LabelledImages& data, const fs::path& stem, size_t files,
                convoy::Compression compression) {
  const size_t count = data.labels.size();
  convoy::Example example;
  for (size_t file = 0; file < files; ++file) {
    const auto path = absl::StrFormat("%s-%05d-of-%05d.tfrecord", stem.string(), file, files);
    auto writer = convoy::RecordWriter::Create(path, compression).value();
    for (size_t i = count * file / files; i < count * (file + 1) / files; ++i) {
      const std::span image(&data.pixels[i * kPixels], kPixels);
      example.Set("image", std::vector{std::string(image.begin(), image.end())});
      example.Set("label", std::vector{int64_t{data.labels[i]}});
      convoy::ThrowIfFailed(writer.Write(example.Serialize()));
    }
    convoy::ThrowIfFailed(writer.Close());
  }
}

}  // namespace

RecordPaths FindRecords(const fs::path& folder) {
  RecordPaths paths;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    const auto has = [&](const char* part) { return absl::StrContains(name, part); };
    if (name.starts_with('.') || !(has(".tfrec") || has("-of-"))) continue;
    if (has("train")) {
      paths.train.push_back(entry.path());
    } else if (has("t10k") || has("test")) {
      paths.test.push_back(entry.path());
    }
  }
  std::ranges::sort(paths.train);
  std::ranges::sort(paths.test);
  return paths;
}

LabelledImages Decode(std::span<const convoy::Record> records) {
  LabelledImages batch;
  batch.pixels.reserve(records.size() * kPixels);
  batch.labels.reserve(records.size());
  convoy::Example example;
  for (const convoy::Record& record : records) {
    convoy::ThrowIfFailed(example.Parse(record));
    const absl::string_view image = example["image"].String(kPixels).value();
    const int64_t label = example["label"].Int64().value();
    if (label < 0 || label >= kClasses) {
      convoy::ThrowIfFailed(absl::InvalidArgumentError(absl::StrFormat(
          "%s: its label is %d, not 0 to %d.", record.Where(), label, kClasses - 1)));
    }
    const auto* pixels = reinterpret_cast<const uint8_t*>(image.data());
    batch.pixels.insert(batch.pixels.end(), pixels, pixels + kPixels);
    batch.labels.push_back(static_cast<uint8_t>(label));
  }
  return batch;
}

absl::Status WriteRecords(const fs::path& idx_folder, const fs::path& folder,
                          convoy::Compression compression, convoy::Logger& log) {
  const LabelledImages train = ReadSplit(idx_folder, "train").value();
  const LabelledImages test = ReadSplit(idx_folder, "t10k").value();
  if (std::error_code error; !fs::create_directories(folder, error) && error) {
    return absl::FailedPreconditionError(
        absl::StrFormat("Cannot make the folder %s: %s.", folder.string(), error.message()));
  }
  // Write the test file last, so that training refuses a folder that was left half written.
  WriteSplit(train, folder / "train", 8, compression);
  WriteSplit(test, folder / "t10k", 1, compression);
  log.Info(absl::StrFormat("Wrote %d training and %d test records to %s", train.labels.size(),
                           test.labels.size(), folder.string()));
  return absl::OkStatus();
}

}  // namespace mnist

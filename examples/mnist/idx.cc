#include "examples/mnist/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace mnist {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<uint8_t>;

constexpr size_t kMostImages = 2'000'000;

absl::Status Damaged(const fs::path& path, absl::string_view problem) {
  return absl::DataLossError(
      absl::StrCat(path.string(), " is damaged: ", problem, ". Get the file again."));
}

// Finds an IDX file under any of its usual names. Unpacking tools drop the .gz, and some turn
// "-idx" into ".idx".
absl::StatusOr<fs::path> Find(const fs::path& folder, const std::string& stem, int dimensions) {
  const std::string format = absl::StrCat("idx", dimensions, "-ubyte");
  std::error_code unreadable;
  for (const std::string& ending : {"-" + format, "-" + format + ".gz", "." + format}) {
    if (fs::is_regular_file(folder / (stem + ending), unreadable)) return folder / (stem + ending);
  }
  return absl::NotFoundError(absl::StrCat(
      fs::is_directory(folder, unreadable)
          ? absl::StrCat("There is no ", stem, "-", format, "[.gz] in ", folder.string())
          : absl::StrCat("There is no data folder ", folder.string()),
      ". Give --data a folder with the four IDX files or with TFRecord files, or install "
      "dataset-fashion-mnist."));
}

// Reads up to `count` bytes. The buffer grows with what the file really holds, so a damaged header
// cannot cause a huge allocation.
absl::StatusOr<Bytes> Read(gzFile file, const fs::path& path, size_t count) {
  Bytes bytes;
  while (bytes.size() < count && gzeof(file) == 0) {
    const size_t done = bytes.size();
    bytes.resize(done + std::min<size_t>(count - done, 4 << 20));
    bytes.resize(done + gzfread(&bytes[done], 1, bytes.size() - done, file));
    int error = Z_OK;
    const char* text = gzerror(file, &error);
    if (error != Z_OK) return Damaged(path, absl::StripPrefix(text, path.string() + ": "));
  }
  return bytes;
}

// Returns the data of a file of labels (one dimension) or of images (three dimensions).
absl::StatusOr<Bytes> ReadIdx(const fs::path& path, size_t dimensions) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    return absl::PermissionDeniedError(absl::StrCat("Cannot open ", path.string(), ": ",
                                                    std::generic_category().message(errno), "."));
  }
  const absl::StatusOr<Bytes> header = Read(file.get(), path, 4 * (1 + dimensions));
  if (!header.ok()) return header.status();
  const auto word = [&](size_t index) {
    size_t value = 0;
    for (size_t i = 0; i < 4; ++i) value = (value << 8) | (*header)[(4 * index) + i];
    return value;
  };
  if (header->size() < 4 * (1 + dimensions) || word(0) != 0x800 + dimensions) {
    return Damaged(path,
                   dimensions == 1 ? "it is no IDX file of labels" : "it is no IDX file of images");
  }
  if (word(1) == 0 || word(1) > kMostImages) {
    return Damaged(path, absl::StrCat("it claims ", word(1), " items, not 1 to ", kMostImages));
  }
  if (dimensions == 3 && (word(2) != kSide || word(3) != kSide)) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " has images of ", word(2), " x ",
                                                   word(3), " pixels. The models need 28 x 28."));
  }

  // Asking for one byte more also makes zlib check the checksum at the end.
  const size_t size = word(1) * (dimensions == 3 ? kSide * kSide : 1);
  absl::StatusOr<Bytes> data = Read(file.get(), path, size + 1);
  if (!data.ok() || data->size() == size) return data;
  return Damaged(path, data->size() > size
                           ? "it goes on after its last item"
                           : absl::StrCat("it ends after ", data->size(), " of ", size, " bytes"));
}

}  // namespace

fs::path DefaultDataFolder() {
  const char* folder = std::getenv("CONVOY_MNIST_DATA");  // NOLINT(concurrency-mt-unsafe)
  return folder != nullptr && *folder != '\0' ? folder : "/usr/share/datasets/fashion-mnist";
}

bool HasIdxFiles(const fs::path& folder) { return Find(folder, "train-images", 3).ok(); }

absl::StatusOr<LabelledImages> ReadSplit(const fs::path& folder, const std::string& split) {
  const absl::StatusOr<fs::path> images = Find(folder, split + "-images", 3);
  if (!images.ok()) return images.status();
  const absl::StatusOr<fs::path> labels = Find(folder, split + "-labels", 1);
  if (!labels.ok()) return labels.status();

  absl::StatusOr<Bytes> pixels = ReadIdx(*images, 3);
  if (!pixels.ok()) return pixels.status();
  absl::StatusOr<Bytes> classes = ReadIdx(*labels, 1);
  if (!classes.ok()) return classes.status();

  if (pixels->size() != classes->size() * kSide * kSide) {
    return absl::InvalidArgumentError(absl::StrCat(
        images->string(), " has ", pixels->size() / (kSide * kSide), " images, but ",
        labels->string(), " has ", classes->size(), " labels. Use files of the same data set."));
  }
  const auto bad = std::ranges::find_if(*classes, [](uint8_t label) { return label >= kClasses; });
  if (bad != classes->end()) {
    return Damaged(*labels, absl::StrCat("label ", bad - classes->begin(), " is ", int{*bad},
                                         ", not 0 to ", kClasses - 1));
  }
  return LabelledImages{.pixels = *std::move(pixels), .labels = *std::move(classes)};
}

}  // namespace mnist

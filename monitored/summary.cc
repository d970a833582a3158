#include "convoy/monitored/summary.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "absl/strings/str_cat.h"
#include "core/internal/float16.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr int kMostBuckets = 10'000;
constexpr size_t kMostImageBytes = 256 << 20;

template <typename T, typename Visit>
absl::Status VisitAs(const ConstTensorView& tensor, Visit& visit) {
  for (const T element :
       std::span(reinterpret_cast<const T*>(tensor.data()), tensor.spec().elements())) {
    if constexpr (std::is_arithmetic_v<T>) {
      visit(static_cast<double>(element));
    } else {
      visit(ToFloat(element));
    }
  }
  return absl::OkStatus();
}

template <typename Visit>
absl::Status ForEachElement(const ConstTensorView& tensor, Visit visit) {
  switch (tensor.spec().dtype) {
    case DType::kF16:
      return VisitAs<Float16>(tensor, visit);
    case DType::kBF16:
      return VisitAs<BFloat16>(tensor, visit);
    case DType::kF32:
      return VisitAs<float>(tensor, visit);
    case DType::kF64:
      return VisitAs<double>(tensor, visit);
    case DType::kU8:
      return VisitAs<uint8_t>(tensor, visit);
    case DType::kI32:
      return VisitAs<int32_t>(tensor, visit);
    case DType::kI64:
      return VisitAs<int64_t>(tensor, visit);
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("Cannot summarize ", tensor.spec().ToString(), ". Convert it to F32."));
  }
}

void AppendBigEndian(std::string& out, uint64_t value) {
  for (int shift = 24; shift >= 0; shift -= 8) out.push_back(static_cast<char>(value >> shift));
}

const Bytef* AsZlib(const std::string& bytes) {
  return reinterpret_cast<const Bytef*>(bytes.data());
}

void AppendPngChunk(std::string& png, const char* type, const std::string& data) {
  const std::string checked = type + data;
  AppendBigEndian(png, data.size());
  png += checked;
  AppendBigEndian(png, crc32_z(0, AsZlib(checked), checked.size()));
}

// `rows` holds the pixels, with a PNG filter byte before each row.
absl::StatusOr<std::string> EncodePng(const Image& image, const std::string& rows) {
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size, AsZlib(rows), rows.size()) != Z_OK) {
    return absl::ResourceExhaustedError("There is no memory to compress the image.");
  }
  packed.resize(size);

  constexpr char kBitsPerChannel = 8;
  const auto color_type = static_cast<char>(image.channels == 1 ? 0 : image.channels == 3 ? 2 : 6);
  std::string header;
  AppendBigEndian(header, image.width);
  AppendBigEndian(header, image.height);
  header += {kBitsPerChannel, color_type, 0, 0, 0};

  std::string png = "\x89PNG\r\n\x1a\n";
  AppendPngChunk(png, "IHDR", header);
  AppendPngChunk(png, "IDAT", packed);
  AppendPngChunk(png, "IEND", "");
  return png;
}

absl::Status CheckIsOnHost(const ConstTensorView& tensor) {
  if (!tensor.gpu()) return absl::OkStatus();
  return absl::InvalidArgumentError("A summary's tensor is on a GPU. Copy it to the host first.");
}

}  // namespace

absl::StatusOr<Histogram> Histogram::Of(const ConstTensorView& tensor, int buckets) {
  CONVOY_RETURN_IF_ERROR(CheckIsOnHost(tensor));
  if (buckets < 1 || buckets > kMostBuckets) {
    return absl::InvalidArgumentError(
        absl::StrCat("A histogram has 1 to ", kMostBuckets, " buckets, not ", buckets, "."));
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Histogram histogram{.min = kInfinity, .max = -kInfinity};
  CONVOY_RETURN_IF_ERROR(ForEachElement(tensor, [&](double value) {
    if (!std::isfinite(value)) return;
    histogram.min = std::min(histogram.min, value);
    histogram.max = std::max(histogram.max, value);
    histogram.count += 1;
    histogram.sum += value;
    histogram.sum_of_squares += value * value;
  }));
  if (histogram.count == 0) return Histogram();

  // Compute half of the range, since the whole range may overflow a double.
  const double half_range = (histogram.max / 2) - (histogram.min / 2);
  if (half_range == 0) buckets = 1;
  for (int i = 1; i <= buckets; ++i) {
    histogram.right_edges.push_back(std::lerp(histogram.min, histogram.max, 1.0 * i / buckets));
  }
  histogram.counts.resize(buckets);
  CONVOY_RETURN_IF_ERROR(ForEachElement(tensor, [&](double value) {
    if (!std::isfinite(value)) return;
    const double place = buckets == 1 ? 0 : ((value / 2) - (histogram.min / 2)) / half_range;
    histogram.counts[std::min(static_cast<int>(place * buckets), buckets - 1)] += 1;
  }));
  return histogram;
}

absl::StatusOr<Image> Image::Of(const ConstTensorView& pixels) {
  CONVOY_RETURN_IF_ERROR(CheckIsOnHost(pixels));
  const TensorSpec& spec = pixels.spec();
  const int64_t channels = spec.shape.size() == 3 ? spec.shape[2] : 1;
  if (spec.shape.size() < 2 || spec.shape.size() > 3 || spec.elements() == 0 ||
      (channels != 1 && channels != 3 && channels != 4)) {
    return absl::InvalidArgumentError(absl::StrCat(
        spec.ToString(), " is no image. Give [height, width] or [height, width, 1, 3 or 4]."));
  }
  if (spec.elements() > kMostImageBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("The image ", spec.ToString(), " has over 256 MiB of pixels. Scale it down."));
  }
  Image image{.height = static_cast<int>(spec.shape[0]),
              .width = static_cast<int>(spec.shape[1]),
              .channels = static_cast<int>(channels)};
  const size_t row_size = 1 + (spec.shape[1] * channels);
  const double scale = spec.dtype == DType::kU8 ? 1 : 255;
  std::string rows;
  rows.reserve(row_size * image.height);
  CONVOY_RETURN_IF_ERROR(ForEachElement(pixels, [&](double value) {
    if (rows.size() % row_size == 0) rows.push_back('\0');
    rows.push_back(static_cast<char>(value > 0 ? std::lround(std::min(value * scale, 255.0)) : 0));
  }));
  CONVOY_ASSIGN_OR_RETURN(image.png, EncodePng(image, rows));
  return image;
}

}  // namespace convoy

#include "examples/images/decode.h"

// clang-format off
#include <cstdio>  // jpeglib.h needs it first.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <memory>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace images {
namespace {

absl::Status CheckSize(int64_t width, int64_t height) {
  if (width * height <= kMostPixels) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("The image has ", width, " by ", height,
                                                 " pixels, and the limit is ", kMostPixels, "."));
}

// libjpeg reports an error by a long jump, which runs no destructors. So each method that calls it
// sets the jump's target itself, creates no objects, and returns false after a jump.
class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = Fail;
    // libjpeg would only warn of a file that is cut off, and fill the rest with gray. Its other
    // warnings are common in images from the web, and are ignored, as Pillow does.
    errors_.emit_message = [](j_common_ptr info, int /*level*/) {
      if (info->err->msg_code == JWRN_JPEG_EOF) Fail(info);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<Image> Decode(absl::string_view file, const ChooseBox& choose) {
    if (!ReadHeader(file)) return Error();
    if (absl::Status fits = CheckSize(info_.image_width, info_.image_height); !fits.ok()) {
      return fits;
    }
    const Box box =
        choose(static_cast<int>(info_.image_width), static_cast<int>(info_.image_height));
    Image image{box.width, box.height,
                std::vector<uint8_t>(size_t{kChannels} * box.width * box.height)};
    std::vector<uint8_t> row(size_t{4} * info_.image_width);
    if (!ReadBox(box, row.data(), image.pixels.data())) return Error();
    return image;
  }

 private:
  [[noreturn]] static void Fail(j_common_ptr info) {
    std::longjmp(static_cast<JpegDecoder*>(info->client_data)->on_error_, 1);
  }

  absl::Status Error() {
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    return absl::DataLossError(absl::StrCat("The JPEG is damaged: ", message.data(), "."));
  }

  bool ReadHeader(absl::string_view file) {
    if (setjmp(on_error_) != 0) return false;
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&info_, TRUE);
    return true;
  }

  bool ReadBox(const Box& box, uint8_t* row, uint8_t* pixels) {
    if (setjmp(on_error_) != 0) return false;
    if (info_.out_color_space != JCS_CMYK) info_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info_);
    // A pixel's color is interpolated from its neighbors, so decode a margin too. libjpeg moves
    // `left` on to the edge of a block.
    constexpr int kMargin = 4;
    JDIMENSION left = std::max(box.left - kMargin, 0);
    JDIMENSION width =
        std::min<JDIMENSION>(box.left + box.width + kMargin, info_.output_width) - left;
    jpeg_crop_scanline(&info_, &left, &width);
    jpeg_skip_scanlines(&info_, box.top);
    const uint8_t* first = row + ((box.left - left) * info_.output_components);
    for (int y = 0; y < box.height; ++y) {
      JSAMPROW rows = row;
      jpeg_read_scanlines(&info_, &rows, 1);
      CopyRow(first, box.width, pixels + (size_t{kChannels} * box.width * y));
    }
    return true;
  }

  void CopyRow(const uint8_t* from, int width, uint8_t* to) const {
    if (info_.out_color_space == JCS_RGB) {
      std::copy_n(from, kChannels * width, to);
      return;
    }
    // CMYK files hold the inks inverted, as Adobe's programs write them.
    for (int x = 0; x < width; ++x, from += 4) {
      for (int c = 0; c < kChannels; ++c) *to++ = static_cast<uint8_t>(from[c] * from[3] / 255);
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
};

absl::StatusOr<Image> DecodePng(absl::string_view file, const ChooseBox& choose) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_imagep)> owner(&png, png_image_free);
  const auto error = [&] {
    return absl::DataLossError(absl::StrCat("The PNG is damaged: ", png.message, "."));
  };
  if (png_image_begin_read_from_memory(&png, file.data(), file.size()) == 0) return error();
  if (absl::Status fits = CheckSize(png.width, png.height); !fits.ok()) return fits;
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // Otherwise 16-bit images would come out brighter.
  std::vector<uint8_t> whole(size_t{4} * png.width * png.height);
  if (png_image_finish_read(&png, nullptr, whole.data(), 0, nullptr) == 0) return error();

  const Box box = choose(static_cast<int>(png.width), static_cast<int>(png.height));
  Image image{box.width, box.height,
              std::vector<uint8_t>(size_t{kChannels} * box.width * box.height)};
  uint8_t* to = image.pixels.data();
  for (int y = box.top; y < box.top + box.height; ++y) {
    const uint8_t* from = &whole[4 * ((size_t{png.width} * y) + box.left)];
    for (int x = 0; x < box.width; ++x, from += 4) to = std::copy_n(from, kChannels, to);
  }
  return image;
}

}  // namespace

absl::StatusOr<Image> Decode(absl::string_view file, const ChooseBox& choose) {
  if (absl::StartsWith(file, "\xff\xd8")) return JpegDecoder().Decode(file, choose);
  if (absl::StartsWith(file, "\x89PNG")) return DecodePng(file, choose);
  return absl::InvalidArgumentError("The image is neither a JPEG nor a PNG.");
}

}  // namespace images

#include "input/webdataset/zstd_unpacker.h"

#include <zstd_errors.h>

#include <cstdint>
#include <new>
#include <utility>

#include "core/internal/macros.h"

namespace convoy {

bool ZstdUnpacker::Recognizes(absl::string_view head) {
  if (head.size() < 4) return false;
  uint32_t magic = 0;
  for (int i = 3; i >= 0; --i) magic = (magic << 8) | static_cast<unsigned char>(head[i]);
  // pzstd begins with a skippable frame.
  return magic == ZSTD_MAGICNUMBER ||
         (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

ZstdUnpacker::ZstdUnpacker(std::string name, ReadSome read)
    : name_(std::move(name)),
      read_(std::move(read)),
      context_(ZSTD_createDCtx(), ZSTD_freeDCtx),
      packed_(ZSTD_DStreamInSize(), '\0') {
  if (!context_) throw std::bad_alloc();
}

absl::StatusOr<size_t> ZstdUnpacker::Read(std::span<char> out) {
  ZSTD_outBuffer output{.dst = out.data(), .size = out.size(), .pos = 0};
  while (output.pos == 0 && !is_truncated_ && corruption_.empty()) {
    if (input_.pos == input_.size) {
      CONVOY_ASSIGN_OR_RETURN(const size_t count, read_(packed_));
      if (count == 0 && between_frames_) break;
      input_ = {.src = packed_.data(), .size = count, .pos = 0};
    }
    const size_t result = ZSTD_decompressStream(context_.get(), &output, &input_);
    between_frames_ = result == 0;
    switch (ZSTD_getErrorCode(result)) {
      case ZSTD_error_no_error:
        is_truncated_ = input_.size == 0 && output.pos == 0 && !between_frames_;
        break;
      case ZSTD_error_memory_allocation:
        throw std::bad_alloc();
      case ZSTD_error_frameParameter_windowTooLarge:
        return absl::FailedPreconditionError(
            name_ + " has a zstd window above 128 MiB. Compress it again, with at most --long=27.");
      default:
        corruption_ = ZSTD_getErrorName(result);
    }
  }
  return output.pos;
}

}  // namespace convoy

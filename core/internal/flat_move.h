// The move of many tensors into one flat buffer, or back out of it, which lets them travel in one
// call of NCCL.
//
// The buffer has one segment of equal size for each rank. A segment holds that rank's slice of each
// tensor, padded to the size of the longest slice. Tensors that travel whole have a single segment.
#pragma once

#include <cstdint>

#include "core/internal/kernel_code.h"

namespace convoy {

// The part of one tensor that a flat buffer holds: the same window of each rank's slice.
struct FlatPiece {
  void* data = nullptr;
  uint64_t elements = 0;  // The size of the whole tensor.
  uint64_t slice = 0;     // The distance between the starts of two ranks' slices.
  uint64_t first = 0;     // The window's start within a slice.
  uint32_t count = 0;     // The window's size.
  uint32_t offset = 0;    // The window's start within a segment.
};

struct FlatMove {
  enum class Direction : uint8_t { kPack, kUnpack };

  Direction direction = Direction::kPack;
  void* flat = nullptr;
  uint32_t segment = 0;  // The number of elements in a segment.
  // Only the slices of `ranks` ranks are moved, from `first_rank` on. The first of them is in the
  // segment at `flat`.
  uint32_t first_rank = 0;
  uint32_t ranks = 1;

  // If this is not 0, elements of that many bytes are copied as they are, and the fields below are
  // not used.
  uint8_t copied_bytes = 0;

  // Otherwise the buffer has 16-bit floats, and the tensors have the same type or 32-bit floats.
  bool is_bfloat = false;
  bool has_wide_tensors = false;
  float factor = 1;  // Packing multiplies by this.
  // Unpacking adds this many consecutive segments in 32 bits and in their order, and divides.
  uint32_t summands = 1;
  float divisor = 1;
};

template <typename Narrow>
CONVOY_KERNEL_CODE void ConvertElement(const FlatMove& move, void* tensor, uint64_t in_tensor,
                                       uint64_t in_flat) {
  Narrow* const flat = static_cast<Narrow*>(move.flat) + in_flat;
  if (move.direction == FlatMove::Direction::kPack) {
    const float value = move.has_wide_tensors ? static_cast<float*>(tensor)[in_tensor]
                                              : Load(static_cast<Narrow*>(tensor)[in_tensor]);
    Store(value * move.factor, *flat);
    return;
  }
  float sum = Load(*flat);
  for (uint64_t i = 1; i < move.summands; ++i) sum += Load(flat[i * move.segment]);
  // A 32-bit tensor gets the rounded value too, as it would after an all-gather.
  Narrow rounded{};
  Store(sum / move.divisor, rounded);
  if (move.has_wide_tensors) {
    static_cast<float*>(tensor)[in_tensor] = Load(rounded);
  } else {
    static_cast<Narrow*>(tensor)[in_tensor] = rounded;
  }
}

template <typename Bits>
CONVOY_KERNEL_CODE void CopyElement(const FlatMove& move, void* tensor, uint64_t in_tensor,
                                    uint64_t in_flat) {
  if (move.direction == FlatMove::Direction::kPack) {
    static_cast<Bits*>(move.flat)[in_flat] = static_cast<Bits*>(tensor)[in_tensor];
  } else {
    static_cast<Bits*>(tensor)[in_tensor] = static_cast<Bits*>(move.flat)[in_flat];
  }
}

// Does the share of thread number `thread` among `threads`. The padding is never touched.
CONVOY_KERNEL_CODE inline void MovePiece(const FlatMove& move, const FlatPiece& piece,
                                         uint32_t thread, uint32_t threads) {
  for (uint32_t i = thread; i < move.ranks * piece.count; i += threads) {
    const uint32_t rank = i / piece.count;
    const uint32_t in_window = i - (rank * piece.count);
    const uint64_t in_tensor = ((move.first_rank + rank) * piece.slice) + piece.first + in_window;
    const uint64_t in_flat = (rank * move.segment) + piece.offset + in_window;
    if (in_tensor >= piece.elements) return;
    if (move.copied_bytes == 4) {
      CopyElement<uint32_t>(move, piece.data, in_tensor, in_flat);
    } else if (move.copied_bytes == 2) {
      CopyElement<uint16_t>(move, piece.data, in_tensor, in_flat);
    } else if (move.copied_bytes == 8) {
      CopyElement<uint64_t>(move, piece.data, in_tensor, in_flat);
    } else if (move.copied_bytes == 1) {
      CopyElement<uint8_t>(move, piece.data, in_tensor, in_flat);
    } else if (move.is_bfloat) {
      ConvertElement<BFloat16>(move, piece.data, in_tensor, in_flat);
    } else {
      ConvertElement<Float16>(move, piece.data, in_tensor, in_flat);
    }
  }
}

}  // namespace convoy

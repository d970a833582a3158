// convoy's only GPU kernel, which processes a list of tensors element by element. It also compiles
// for the host, so that it can be tested without a GPU.
#pragma once

#include <array>
#include <cstdint>

#include "core/internal/float16.h"
#include "core/internal/update_step.h"

namespace convoy {

inline constexpr const char* kKernelName = "convoy_elementwise";

struct KernelArguments {
  enum class Task : uint8_t { kNarrow, kWiden, kFlagNonFinite, kAddUp, kAddUpSquares, kUpdate };

  struct Piece {
    void* data = nullptr;
    uint64_t elements = 0;
    uint64_t elements_before = 0;  // The number of elements in all earlier pieces of the list.
  };

  Task task = Task::kFlagNonFinite;
  bool is_bfloat = false;  // Whether 16-bit elements are bfloat16 rather than float16.
  uint8_t element_bytes = 4;
  float scale = 1;
  void* other = nullptr;  // Points to the 16-bit elements, the flag or the sums, as the task needs.
  UpdateStep update;
  // Each row of the grid processes one piece. The size keeps this struct below CUDA's limit of 4
  // KiB for a kernel's arguments.
  std::array<Piece, 128> pieces;
};
static_assert(sizeof(KernelArguments) < 4096);

CONVOY_KERNEL_CODE inline bool IsFiniteAt(const KernelArguments& in, const void* data, uint64_t i) {
  const auto has_room = [](uint64_t bits, uint64_t exponent) {
    return (bits & exponent) != exponent;
  };
  if (in.element_bytes == 2) {
    return has_room(static_cast<const uint16_t*>(data)[i], in.is_bfloat ? 0x7f80 : 0x7c00);
  }
  if (in.element_bytes == 4) return has_room(static_cast<const uint32_t*>(data)[i], 0x7f80'0000);
  return has_room(static_cast<const uint64_t*>(data)[i], 0x7ff0'0000'0000'0000);
}

CONVOY_KERNEL_CODE inline double ValueAt(const KernelArguments& in, const void* data, uint64_t i) {
  if (in.element_bytes == 8) return static_cast<const double*>(data)[i];
  if (in.element_bytes == 4) return static_cast<const float*>(data)[i];
  const uint16_t bits = static_cast<const uint16_t*>(data)[i];
  return in.is_bfloat ? ToFloat(BFloat16{bits}) : ToFloat(Float16{bits});
}

// Does the work of one GPU thread, which is number `thread` of the `threads` in the grid row `row`.
CONVOY_KERNEL_CODE inline void RunKernelThread(const KernelArguments& in, unsigned row,
                                               uint64_t thread, uint64_t threads) {
  if (in.task == KernelArguments::Task::kUpdate) return RunUpdateStep(in.update, thread, threads);
  const KernelArguments::Piece piece = in.pieces[row];
  if (const bool squares = in.task == KernelArguments::Task::kAddUpSquares;
      squares || in.task == KernelArguments::Task::kAddUp) {
    if (thread >= piece.elements) return;
    double sum = 0;
    for (uint64_t i = thread; i < piece.elements; i += threads) {
      const double value = ValueAt(in, piece.data, i);
      sum += squares ? value * value : value;
    }
    static_cast<double*>(in.other)[thread] += sum;
    return;
  }
  auto* const floats = static_cast<float*>(piece.data);
  auto* const narrow = static_cast<uint16_t*>(in.other);
  for (uint64_t i = thread; i < piece.elements; i += threads) {
    if (in.task == KernelArguments::Task::kNarrow) {
      const float value = in.scale == 0 ? 0 : floats[i] * in.scale;
      narrow[piece.elements_before + i] =
          in.is_bfloat ? ToBFloat16(value).bits : ToFloat16(value).bits;
    } else if (in.task == KernelArguments::Task::kWiden) {
      const uint16_t bits = narrow[piece.elements_before + i];
      floats[i] = in.is_bfloat ? ToFloat(BFloat16{bits}) : ToFloat(Float16{bits});
    } else if (!IsFiniteAt(in, piece.data, i)) {
      *static_cast<uint8_t*>(in.other) = 1;
      return;
    }
  }
}

}  // namespace convoy

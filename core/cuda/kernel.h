// convoy's GPU kernels, each of which works through a list of tensors in one launch. They also
// compile for the host, so that they can be tested without a GPU. For that reason the threads of a
// kernel never wait for each other.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/internal/blend.h"
#include "core/internal/exact_squares.h"
#include "core/internal/flat_move.h"
#include "core/internal/gradient_verdict.h"
#include "core/internal/kernel_code.h"
#include "core/internal/update_step.h"

namespace convoy {

// Identifies a thread within a grid. Unless a kernel says otherwise, each row does one piece.
struct KernelThread {
  unsigned row = 0;
  uint32_t index = 0;  // Its index within the row.
  uint32_t count = 0;  // The number of threads in a row.
};

// Sets `*flag` to 1 if a piece holds a NaN or an infinity.
struct FlagKernel {
  static constexpr const char* kName = "convoy_flag";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    const MeasuredPiece piece = pieces[thread.row];
    VisitFloat(piece.type, [&]<typename T>(T) {
      for (uint64_t i = thread.index; i < piece.elements; i += thread.count) {
        if (!std::isfinite(Load(static_cast<const T*>(piece.data)[i]))) *flag = 1;
      }
    });
  }

  uint8_t* flag = nullptr;
  uint32_t count = 0;
  std::array<MeasuredPiece, 160> pieces;
};

// Has one row, in which each thread adds its share of every piece to its own sum. That keeps the
// order of the additions fixed, which atomic additions would not.
struct SumKernel {
  static constexpr const char* kName = "convoy_sum";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    double total = 0;
    for (uint32_t p = 0; p < count; ++p) {
      const MeasuredPiece piece = pieces[p];
      double sum = 0;
      VisitFloat(piece.type, [&]<typename T>(T) {
        const T* const values = static_cast<const T*>(piece.data);
        for (uint64_t i = thread.index; i < piece.elements; i += thread.count) {
          sum += flags != nullptr ? SquareOf(values[i]) : Load(values[i]);
        }
      });
      if (flags != nullptr && !std::isfinite(sum)) flags[piece.index] = 1;
      total += sum;
    }
    if (count > 0) sums[thread.index] += total;
  }

  double* sums = nullptr;
  // If this is set, the squares are summed, and a piece that is not finite sets its flag to 1.
  double* flags = nullptr;
  uint32_t count = 0;
  std::array<MeasuredPiece, 160> pieces;
};

// Does what SumKernel does with squares, but for a sum that does not depend on the slices.
struct ExactSumKernel {
  static constexpr const char* kName = "convoy_exact_sum";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    ExactSum own;
    for (uint32_t p = 0; p < count; ++p) {
      const MeasuredPiece piece = pieces[p];
      const StridedRange starts{thread.index * kSliceGranule, piece.elements,
                                thread.count * kSliceGranule};
      if (!AddSquaresExactly(piece, starts, own)) flags[piece.index] = 1;
    }
    if (count > 0) AddAtomically(own, *sum);
  }

  ExactSum* sum = nullptr;
  double* flags = nullptr;
  uint32_t count = 0;
  std::array<MeasuredPiece, 160> pieces;
};

// Has a single thread.
struct ConcludeKernel {
  static constexpr const char* kName = "convoy_conclude";

  CONVOY_KERNEL_CODE void Run(KernelThread /*thread*/) const {
    if (conclusion.verdict != nullptr) Conclude(conclusion);
  }

  Conclusion conclusion;
};

struct UpdateKernel : UpdateStep {
  static constexpr const char* kName = "convoy_update";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    const Piece& piece = pieces[thread.row];
    RunUpdateStep(settings, piece, {thread.index, piece.elements, thread.count});
  }
};

struct UndoKernel {
  static constexpr const char* kName = "convoy_undo";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    const UndonePiece piece = pieces[thread.row];
    if (piece.bytes == 0 || !verdict->skips) return;
    for (uint64_t i = thread.index; i < piece.bytes; i += thread.count) {
      static_cast<uint8_t*>(piece.to)[i] = static_cast<const uint8_t*>(piece.from)[i];
    }
  }

  const GradientVerdict* verdict = nullptr;
  uint32_t count = 0;
  std::array<UndonePiece, 160> pieces;
};

struct MoveKernel {
  static constexpr const char* kName = "convoy_move";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    MovePiece(move, pieces[thread.row], thread.index, thread.count);
  }

  FlatMove move;
  uint32_t count = 0;
  std::array<FlatPiece, 96> pieces;
};

struct BlendKernel {
  static constexpr const char* kName = "convoy_blend";

  CONVOY_KERNEL_CODE void Run(KernelThread thread) const {
    const BlendPiece piece = pieces[thread.row];
    BlendElements(type, piece, {thread.index, piece.elements, thread.count});
  }

  FloatType type = FloatType::kF32;
  uint32_t count = 0;
  std::array<BlendPiece, 80> pieces;
};

// Calls `visit` with each kernel, in a state in which one thread of it does nothing.
void ForEachKernel(const auto& visit) {
  visit(FlagKernel());
  visit(SumKernel());
  visit(ExactSumKernel());
  visit(ConcludeKernel());
  visit(UpdateKernel());
  visit(UndoKernel());
  visit(MoveKernel());
  visit(BlendKernel());
}

}  // namespace convoy

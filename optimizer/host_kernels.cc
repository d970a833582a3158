#include "optimizer/host_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "core/internal/exact_squares.h"
#include "core/internal/vector_code.h"

namespace convoy {
namespace {

// Tensors are cut into blocks of this many elements, whatever the number of threads.
constexpr uint64_t kBlockElements = 32 << 10;
// With fewer elements than this, a thread would cost more than it gains.
constexpr uint64_t kElementsForThread = 128 << 10;

CONVOY_VECTOR_CODE void StepBlock(const UpdateStep::Settings& step, const UpdateStep::Piece& piece,
                                  uint64_t first, uint64_t end) {
  RunUpdateStep(step, piece, {first, end, 1});
}

CONVOY_VECTOR_CODE double AddSquares(const MeasuredPiece& piece, uint64_t first, uint64_t end) {
  constexpr size_t kLanes = 32;
  std::array<double, kLanes> sums{};
  VisitFloat(piece.type, [&]<typename T>(T) {
    const T* const values = static_cast<const T*>(piece.data);
    uint64_t done = first;
    for (; done + kLanes <= end; done += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += SquareOf(values[done + lane]);
    }
    for (size_t lane = 0; done + lane < end; ++lane) sums[lane] += SquareOf(values[done + lane]);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

CONVOY_VECTOR_CODE bool AddSquaresOfBlock(const MeasuredPiece& piece, uint64_t first, uint64_t end,
                                          ExactSum& total) {
  ExactSum own;
  const bool finite = AddSquaresExactly(piece, {first, end, kSliceGranule}, own);
  AddAtomically(own, total);
  return finite;
}

void OnNewThreads(size_t count, absl::FunctionRef<void(size_t)> task) {
  std::vector<std::jthread> threads;
  for (size_t i = 1; i < count; ++i) threads.emplace_back(task, i);
  task(0);
}

class HostKernels final : public Kernels {
 public:
  HostKernels(const Job& job, ParallelFor threads) : job_(job), threads_(std::move(threads)) {}

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t bytes) override {
    static constexpr std::align_val_t kLine{64};
    return std::shared_ptr<std::byte>(static_cast<std::byte*>(::operator new(bytes, kLine)),
                                      [](std::byte* memory) { ::operator delete(memory, kLine); });
  }

  absl::Status Zero(std::span<std::byte> bytes) override {
    std::ranges::fill(bytes, std::byte{0});
    return absl::OkStatus();
  }

  size_t scratch_size() const override { return 0; }

  absl::Status Measure(std::span<const MeasuredPiece> pieces, std::span<double> out) override {
    ForEachBlock(pieces, [&](Block& block) {
      block.sum = AddSquares(pieces[block.piece], block.first, block.end);
    });
    Report(pieces, out);
    return absl::OkStatus();
  }

  absl::Status MeasureExactly(std::span<const MeasuredPiece> pieces, std::span<double> out,
                              ExactSum* sum) override {
    *sum = {};
    ForEachBlock(pieces, [&](Block& block) {
      block.sum = AddSquaresOfBlock(pieces[block.piece], block.first, block.end, *sum) ? 0 : NAN;
    });
    Report(pieces, out);
    return absl::OkStatus();
  }

  absl::Status Conclude(const Conclusion& conclusion) override {
    convoy::Conclude(conclusion);
    return absl::OkStatus();
  }

  absl::Status Update(const UpdateStep& step) override {
    ForEachBlock(std::span(step.pieces).first(step.count), [&](const Block& block) {
      StepBlock(step.settings, step.pieces[block.piece], block.first, block.end);
    });
    return absl::OkStatus();
  }

  absl::Status UndoIfSkipped(std::span<const UndonePiece> pieces,
                             const GradientVerdict* verdict) override {
    for (const UndonePiece& piece : pieces) {
      if (verdict->skips && piece.bytes > 0) std::memcpy(piece.to, piece.from, piece.bytes);
    }
    return absl::OkStatus();
  }

 private:
  struct Block {
    size_t piece = 0;
    uint64_t first = 0;
    uint64_t end = 0;
    double sum = 0;
  };

  void Report(std::span<const MeasuredPiece> pieces, std::span<double> out) const {
    std::ranges::fill(out, 0);
    for (const Block& block : blocks_) {
      out.front() += block.sum;
      if (!std::isfinite(block.sum)) out[1 + pieces[block.piece].index] = 1;
    }
  }

  // Cuts the pieces into `blocks_`, and gives each thread a run of them.
  void ForEachBlock(const auto& pieces, const auto& visit) {
    blocks_.clear();
    uint64_t total = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const uint64_t elements = pieces[i].elements;
      total += elements;
      for (uint64_t first = 0; first < elements; first += kBlockElements) {
        blocks_.push_back({i, first, std::min(first + kBlockElements, elements)});
      }
    }
    const size_t runs = std::clamp<size_t>(total / kElementsForThread, 1, job_.compute_threads());
    const auto visit_run = [&](size_t run) {
      const size_t end = blocks_.size() * (run + 1) / runs;
      for (size_t i = blocks_.size() * run / runs; i < end; ++i) visit(blocks_[i]);
    };
    runs == 1 ? visit_run(0) : threads_(runs, visit_run);
  }

  const Job& job_;
  const ParallelFor threads_;
  std::vector<Block> blocks_;
};

}  // namespace

std::shared_ptr<Kernels> MakeHostKernels(const Job& job, ParallelFor threads) {
  return std::make_shared<HostKernels>(job, threads ? std::move(threads) : OnNewThreads);
}

}  // namespace convoy

#include "state/loan/host_loan.h"

#include <algorithm>
#include <utility>

#include "core/internal/crc32c.h"

namespace convoy {
namespace {

// A piece is large enough for memcpy's fastest way, and takes less than a millisecond.
constexpr size_t kLargestPiece = 4 << 20;

// Calls `visit(offset, size, is_edge)` for each piece of a tensor. The cuts depend on nothing but
// the tensor's size, so that all ranks compute the same checksum.
void ForEachPiece(size_t size, const auto& visit) {
  const size_t edge = size >= HostLoan::kSmallestWatched ? WriteTrap::kEdgeBytes : 0;
  for (size_t offset = edge; offset < size - edge; offset += kLargestPiece) {
    visit(offset, std::min(kLargestPiece, size - edge - offset), false);
  }
  if (edge == 0) return;
  visit(0, edge, true);
  visit(size - edge, edge, true);
}

// A tensor's checksum is the sum of these.
uint32_t ChecksumOfPiece(std::span<const std::byte> tensor, size_t offset, size_t size) {
  return Crc32c(tensor.subspan(offset, size),
                static_cast<uint32_t>(offset / WriteTrap::kEdgeBytes));
}

}  // namespace

uint32_t PiecewiseChecksum(std::span<const std::byte> bytes) {
  uint32_t checksum = 0;
  ForEachPiece(bytes.size(), [&](size_t offset, size_t size, bool /*is_edge*/) {
    checksum += ChecksumOfPiece(bytes, offset, size);
  });
  return checksum;
}

HostLoan::HostLoan(std::vector<Tensor> tensors, std::shared_ptr<const Cancellation> job_failure)
    : tensors_(std::move(tensors)),
      job_failure_(std::move(job_failure)),
      ends_with_last_piece_(std::ranges::none_of(tensors_, &Tensor::has_checksum)) {}

std::shared_ptr<HostLoan> HostLoan::Begin(std::vector<Tensor> tensors,
                                          std::shared_ptr<const Cancellation> job_failure) {
  std::shared_ptr<HostLoan> loan(new HostLoan(std::move(tensors), std::move(job_failure)));
  std::vector<Piece> pieces;
  std::vector<uint32_t> checksums(loan->tensors_.size());
  std::vector<std::span<const std::byte>> watched;
  for (size_t i = 0; i < loan->tensors_.size(); ++i) {
    const Tensor& tensor = loan->tensors_[i];
    if (tensor.is_watched) watched.push_back(tensor.bytes);
    ForEachPiece(tensor.bytes.size(), [&](size_t offset, size_t size, bool is_edge) {
      if (is_edge && tensor.is_watched) {
        checksums[i] += loan->Process({i, offset, size});
      } else {
        pieces.push_back({i, offset, size});
      }
    });
  }
  std::ranges::reverse(pieces);  // They are taken from the back.

  HostLoan& self = *loan;
  const MutexLock lock(self.mutex_);
  self.pieces_ = std::move(pieces);
  self.checksums_ = std::move(checksums);
  if (watched.empty()) return loan;
  self.trap_ = WriteTrap::Set(watched, [weak = std::weak_ptr(loan)] {
    if (const auto alive = weak.lock()) alive->Await();
  });
  self.is_safe_ = self.trap_ != nullptr;
  return loan;
}

uint32_t HostLoan::Process(const Piece& piece) const {
  const Tensor& tensor = tensors_[piece.tensor];
  if (tensor.copy != nullptr) {
    std::ranges::copy(tensor.bytes.subspan(piece.offset, piece.size), tensor.copy + piece.offset);
  }
  return tensor.has_checksum ? ChecksumOfPiece(tensor.bytes, piece.offset, piece.size) : 0;
}

void HostLoan::Help() {
  while (true) {
    Piece piece;
    {
      MutexLock lock(mutex_);
      if (pieces_.empty()) {
        while (pieces_under_way_ > 0) changed_.wait(lock);
        if (ends_with_last_piece_) EndNow();
        return;
      }
      piece = pieces_.back();
      pieces_.pop_back();
      ++pieces_under_way_;
    }
    const uint32_t checksum = Process(piece);
    const MutexLock lock(mutex_);
    checksums_[piece.tensor] += checksum;
    if (--pieces_under_way_ == 0 && pieces_.empty()) changed_.notify_all();
  }
}

void HostLoan::Await() {
  Help();
  MutexLock lock(mutex_);
  while (!has_ended_ && !job_failure_->cancelled()) {
    changed_.wait_for(lock, std::chrono::milliseconds(20));
  }
  EndNow();
}

void HostLoan::End() {
  Help();
  const MutexLock lock(mutex_);
  EndNow();
}

void HostLoan::EndNow() {
  if (trap_) trap_->Lift();
  has_ended_ = true;
  changed_.notify_all();
}

bool HostLoan::has_ended() const {
  const MutexLock lock(mutex_);
  return has_ended_;
}

uint32_t HostLoan::checksum(size_t index) const {
  const MutexLock lock(mutex_);
  return checksums_[index];
}

bool HostLoan::CopyAfterAll(size_t index, std::byte* to) {
  const MutexLock lock(mutex_);
  if (!has_ended_) std::ranges::copy(tensors_[index].bytes, to);
  return !has_ended_;
}

}  // namespace convoy

#include "collectives/group.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "convoy/core/status.h"
#include "core/internal/finite.h"

namespace convoy {
namespace {

using Kind = Signature::Kind;
using Pattern = Round::Pattern;

// A tile of this size stays in the L1 cache between being reduced and being copied.
constexpr size_t kTileBytes = 8 << 10;

// Up to this many ranks, sending every header to all costs no more than combining them.
constexpr int kFewRanks = 8;

// Returns a divisor for the weights that makes them small enough not to cause an overflow, and that
// divides each of them without rounding.
double UnitOf(std::span<const double> weights) {
  const double largest = std::ranges::max(weights);
  const auto is_whole = [largest](double weight) { return weight == largest || weight == 0; };
  return std::ranges::all_of(weights, is_whole) ? largest : std::ldexp(2.0, std::ilogb(largest));
}

void NoteIfNotFinite(Collective& collective, std::span<const std::byte> result) {
  if (collective.check_finite && !AllFinite(collective.header.signature.dtype, result)) {
    collective.finite = false;
  }
}

void NoteIfNotFinite(Collective& collective, const Segments& all) {
  all.ForEach(0, all.size(), [&](auto piece, size_t) { NoteIfNotFinite(collective, piece); });
}

}  // namespace

void Parts::Clear() {
  bytes.Clear();
  sizes.clear();
}

void Parts::AppendSlices(const Segments& tensors, DType dtype, int owner, int ranks) {
  tensors.ForEach(0, tensors.size(), [&](std::span<std::byte> tensor, size_t) {
    const Memory slice = Memory{dtype, tensor}.SliceOf(owner, ranks);
    bytes.Append(slice.bytes);
    sizes.back() += slice.bytes.size();
  });
}

void Parts::CutIntoSlices(const Segments& tensors, DType dtype, int ranks) {
  Clear();
  for (int owner = 0; owner < ranks; ++owner) {
    BeginPart();
    AppendSlices(tensors, dtype, owner, ranks);
  }
}

Group::Group(std::unique_ptr<Fabric> fabric)
    : fabric_(std::move(fabric)), headers_(size()), weights_(size(), 1), ranges_(size()) {}

Task Group::Exchange(Round round) {
  fabric_->Post(round);
  rounds_.store(rounds() + 1, std::memory_order_relaxed);
  is_waiting_ = true;
  while (!fabric_->Arrived().value()) co_await std::suspend_always();
  is_waiting_ = false;
}

// The round that exchanges headers has the same size for every collective, since the ranks do not
// yet know that they are in the same call.
Task Group::Agree(Collective& collective, const Members& members) {
  const Signature& signature = collective.header.signature;
  if (CombinesHeaders()) {
    // In a steady step all headers are equal. One OR over the headers and their inverses confirms
    // that, with messages whose size does not grow with the number of ranks.
    PostHeader(collective, 2 * sizeof(Header));
    std::byte* header = fabric_->outbox();
    std::transform(header, header + sizeof(Header), header + sizeof(Header), std::bit_not<>());
    co_await Exchange({Pattern::kBitwiseOr, fabric_->cheap_message_bytes()});
    if (AllHeadersAre(collective.header)) {
      ThrowIfFailed(CheckAgreement(headers_, members));
      if (!IsSmall(signature) || signature.bytes == 0) co_return;
      if (signature.kind == Kind::kBitwiseOr) {
        OrInboxes(collective.whole, {0, signature.bytes}, 2 * sizeof(Header));
      } else {
        collective.whole.CopyTo(fabric_->outbox(), 0, signature.bytes);
        co_await Exchange({Pattern::kAllGather, signature.bytes});
        FinishSmall(collective, 0);
      }
      co_return;
    }
  }
  PostHeader(collective, sizeof(Header));
  co_await Exchange({Pattern::kAllGather, fabric_->cheap_message_bytes()});
  for (int r = 0; r < size(); ++r) {
    std::memcpy(&headers_[r], fabric_->inbox(r), sizeof(Header));
    weights_[r] = headers_[r].weight;
  }
  ThrowIfFailed(CheckAgreement(headers_, members));
  if (IsSmall(signature)) FinishSmall(collective, sizeof(Header));
}

bool Group::IsSmall(const Signature& signature) const {
  return (signature.kind == Kind::kAllReduce || signature.kind == Kind::kBitwiseOr) &&
         !signature.on_gpu &&
         (2 * sizeof(Header)) + signature.bytes <= fabric_->cheap_message_bytes();
}

bool Group::CombinesHeaders() const { return size() > kFewRanks && fabric_->combines(); }

void Group::PostHeader(const Collective& collective, size_t data_offset) {
  std::memcpy(fabric_->outbox(), &collective.header, sizeof(Header));
  if (IsSmall(collective.header.signature)) {
    collective.whole.CopyTo(fabric_->outbox() + data_offset, 0, collective.whole.size());
  }
}

// A bit on which the ranks differ is set in the OR of the headers, and in that of their inverses.
bool Group::AllHeadersAre(const Header& own) {
  const std::byte* combined = fabric_->inbox(0);
  for (size_t i = 0; i < sizeof(Header); ++i) {
    if ((combined[i] & combined[sizeof(Header) + i]) != std::byte{0}) return false;
  }
  std::ranges::fill(headers_, own);
  std::ranges::fill(weights_, own.weight);
  return true;
}

void Group::FinishSmall(Collective& collective, size_t inbox_offset) {
  const Range all{0, collective.whole.size()};
  if (collective.header.signature.kind == Kind::kBitwiseOr) {
    OrInboxes(collective.whole, all, inbox_offset);
  } else {
    ReduceInboxes(collective, collective.whole, all, inbox_offset, nullptr);
  }
}

void Group::OrInboxes(const Segments& data, Range range, size_t inbox_offset) {
  data.ForEach(range.offset, range.length, [&](std::span<std::byte> piece, size_t done) {
    for (int r = 0; r < size(); ++r) {
      if (r == rank()) continue;
      const std::byte* theirs = fabric_->inbox(r) + inbox_offset + done;
      std::transform(piece.begin(), piece.end(), theirs, piece.begin(), std::bit_or<>());
    }
  });
}

Task Group::BitwiseOr(const Segments& data) {
  const Pattern pattern = fabric_->combines() ? Pattern::kBitwiseOr : Pattern::kAllGather;
  for (size_t done = 0; done < data.size(); done += fabric_->longest_message()) {
    const size_t length = std::min(fabric_->longest_message(), data.size() - done);
    data.CopyTo(fabric_->outbox(), done, length);
    co_await Exchange({pattern, length});
    OrInboxes(data, {done, length}, 0);
  }
}

// Works chunk by chunk. Each rank receives one slice of the chunk from all ranks, reduces it, and
// sends the result to all ranks.
Task Group::AllReduce(Collective& collective, const Segments& whole) {
  if (size() == 1 && weights_.front() > 0) {
    NoteIfNotFinite(collective, whole);
    co_return;
  }
  for (size_t done = 0; done < whole.size();) {
    const size_t slice = std::min(fabric_->longest_message(),
                                  RoundUpToLine((whole.size() - done + size() - 1) / size()));
    for (Range& range : ranges_) {
      range = {done, std::min(slice, whole.size() - done)};
      done += range.length;
    }
    co_await Scatter(whole, slice);
    const Range own = ranges_[rank()];
    for (size_t place = 0; place < own.length; place += kTileBytes) {
      const Range tile{own.offset + place, std::min(kTileBytes, own.length - place)};
      ReduceInboxes(collective, whole, tile, place, nullptr);
      CopyForAll(whole, tile, slice, place);
    }
    co_await Exchange({PatternForAll(), slice});
    for (int r = 0; r < size(); ++r) {
      if (r != rank()) whole.CopyFrom(fabric_->inbox(r), ranges_[r].offset, ranges_[r].length);
    }
  }
}

Task Group::ReduceScatter(Collective& collective, const Parts& parts, std::byte* out) {
  if (size() == 1 && weights_.front() > 0 && out == nullptr) {
    NoteIfNotFinite(collective, parts.bytes);
    co_return;
  }
  const size_t longest = std::ranges::max(parts.sizes);
  for (size_t done = 0; done < longest; done += fabric_->longest_message()) {
    const size_t message_bytes =
        std::min(fabric_->longest_message(), RoundUpToLine(longest - done));
    CutParts(parts, done, message_bytes);
    co_await Scatter(parts.bytes, message_bytes);
    if (ranges_[rank()].length == 0) continue;
    ReduceInboxes(collective, parts.bytes, ranges_[rank()], 0,
                  out == nullptr ? nullptr : out + done);
  }
}

Task Group::AllGather(const Parts& parts) {
  const size_t longest = size() > 1 ? std::ranges::max(parts.sizes) : 0;
  for (size_t done = 0; done < longest; done += fabric_->longest_message()) {
    const size_t message_bytes = std::min(fabric_->longest_message(), longest - done);
    CutParts(parts, done, message_bytes);
    CopyForAll(parts.bytes, ranges_[rank()], message_bytes, 0);
    co_await Exchange({PatternForAll(), message_bytes});
    for (int r = 0; r < size(); ++r) {
      if (r == rank()) continue;
      parts.bytes.CopyFrom(fabric_->inbox(r), ranges_[r].offset, ranges_[r].length);
    }
  }
}

Task Group::Broadcast(const Segments& data, int root) {
  for (size_t done = 0; size() > 1 && done < data.size(); done += fabric_->capacity()) {
    const size_t length = std::min(fabric_->capacity(), data.size() - done);
    if (rank() == root) data.CopyTo(fabric_->outbox(), done, length);
    co_await Exchange({Pattern::kBroadcast, length, root});
    if (rank() != root) data.CopyFrom(fabric_->inbox(root), done, length);
  }
}

Pattern Group::PatternForAll() const {
  return fabric_->prefers_all_to_all() ? Pattern::kAllToAll : Pattern::kAllGather;
}

void Group::CopyForAll(const Segments& whole, Range range, size_t message_bytes, size_t place) {
  if (!fabric_->prefers_all_to_all()) {
    return whole.CopyTo(fabric_->outbox() + place, range.offset, range.length);
  }
  for (int r = 0; r < size(); ++r) {
    if (r == rank()) continue;
    whole.CopyTo(fabric_->outbox_for(r, message_bytes) + place, range.offset, range.length);
  }
}

void Group::CutParts(const Parts& parts, size_t done, size_t message_bytes) {
  size_t part_start = 0;
  for (int r = 0; r < size(); ++r) {
    const size_t sent = std::min(done, parts.sizes[r]);
    ranges_[r] = {part_start + sent, std::min(message_bytes, parts.sizes[r] - sent)};
    part_start += parts.sizes[r];
  }
}

Task Group::Scatter(const Segments& whole, size_t message_bytes) {
  for (int r = 0; r < size(); ++r) {
    if (r == rank()) continue;
    whole.CopyTo(fabric_->outbox_for(r, message_bytes), ranges_[r].offset, ranges_[r].length);
  }
  return Exchange({Pattern::kAllToAll, message_bytes});
}

void Group::ReduceInboxes(Collective& collective, const Segments& whole, Range own,
                          size_t inbox_offset, std::byte* out) {
  const Signature& signature = collective.header.signature;
  const double unit = UnitOf(weights_);
  whole.ForEach(own.offset, own.length, [&](std::span<std::byte> piece, size_t done) {
    contributions_.clear();
    for (int r = 0; r < size(); ++r) {
      if (weights_[r] == 0) continue;
      const std::byte* data = r == rank() ? piece.data() : fabric_->inbox(r) + inbox_offset + done;
      contributions_.push_back({.data = data, .weight = weights_[r] / unit});
    }
    const std::span result = out == nullptr ? piece : std::span(out + done, piece.size());
    Reduce(signature.dtype, signature.op, contributions_, result);
    NoteIfNotFinite(collective, result);
  });
}

}  // namespace convoy

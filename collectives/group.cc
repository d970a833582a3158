#include "collectives/group.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "convoy/core/status.h"
#include "core/finite.h"

namespace convoy {
namespace {

using Pattern = Round::Pattern;

// Messages are whole cache lines, which also keeps every element in one message.
constexpr size_t kLine = 64;

size_t RoundUpToLine(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

void NoteIfNotFinite(Collective& collective, std::span<const std::byte> result) {
  if (collective.check_finite && !AllFinite(collective.header.signature.dtype, result)) {
    collective.finite = false;
  }
}

}  // namespace

Group::Group(std::unique_ptr<Fabric> fabric)
    : fabric_(std::move(fabric)), headers_(size()), ranges_(size()) {}

Task Group::Exchange(Round round) {
  fabric_->Post(round);
  rounds_.fetch_add(1, std::memory_order_relaxed);
  while (!fabric_->Arrived().value()) co_await std::suspend_always();
}

Task Group::Agree(Header header, const Collective& collective) {
  std::memcpy(fabric_->outbox(), &header, sizeof(Header));
  if (RidesWithHeader(header.signature)) {
    collective.whole.CopyTo(fabric_->outbox() + sizeof(Header), 0, collective.whole.size());
  }
  // One size for every collective, since the ranks do not know yet that they agree.
  co_await Exchange({Pattern::kAllGather, fabric_->cheap_message_bytes()});
  for (int r = 0; r < size(); ++r) std::memcpy(&headers_[r], fabric_->inbox(r), sizeof(Header));
  ThrowIfFailed(CheckAgreement(headers_));
}

bool Group::RidesWithHeader(const Signature& signature) const {
  return signature.kind == Signature::Kind::kAllReduce && !signature.on_gpu &&
         sizeof(Header) + signature.bytes <= fabric_->cheap_message_bytes();
}

double Group::total_weight() const {
  double total = 0;
  for (const Header& header : headers_) total += header.weight;
  return total;
}

// Chunk by chunk: each rank receives one slice from all, reduces it, and sends it to all.
Task Group::AllReduce(Collective& collective) {
  const Segments& whole = collective.whole;
  if (size() == 1 && total_weight() > 0) {
    whole.ForEach(0, whole.size(), [&](auto piece, size_t) { NoteIfNotFinite(collective, piece); });
    co_return;
  }
  if (RidesWithHeader(collective.header.signature)) {
    std::byte* result = fabric_->outbox();  // Free until the next round.
    ReduceInboxes(collective, {0, whole.size()}, sizeof(Header), result);
    NoteIfNotFinite(collective, {result, whole.size()});
    whole.CopyFrom(result, 0, whole.size());
    co_return;
  }
  for (size_t done = 0; done < whole.size();) {
    const size_t slice =
        std::min(LongestMessage(), RoundUpToLine(((whole.size() - done) / size()) + 1));
    for (Range& range : ranges_) {
      range = {done, std::min(slice, whole.size() - done)};
      done += range.length;
    }
    co_await Scatter(whole, slice);
    ReduceInboxes(collective, ranges_[rank()], 0, fabric_->outbox());
    NoteIfNotFinite(collective, {fabric_->outbox(), ranges_[rank()].length});
    whole.CopyFrom(fabric_->outbox(), ranges_[rank()].offset, ranges_[rank()].length);
    co_await Exchange({Pattern::kAllGather, slice});
    for (int r = 0; r < size(); ++r) {
      if (r != rank()) whole.CopyFrom(fabric_->inbox(r), ranges_[r].offset, ranges_[r].length);
    }
  }
}

Task Group::ReduceScatter(const Collective& collective) {
  for (size_t done = 0; done < LongestPart(); done += LongestMessage()) {
    const size_t message_bytes = std::min(LongestMessage(), RoundUpToLine(LongestPart() - done));
    CutParts(done, message_bytes);
    co_await Scatter(collective.whole, message_bytes);
    if (ranges_[rank()].length > 0) {
      ReduceInboxes(collective, ranges_[rank()], 0, collective.part.data() + done);
    }
  }
}

Task Group::AllGather(const Collective& collective) {
  for (size_t done = 0; done < LongestPart(); done += LongestMessage()) {
    const size_t message_bytes = std::min(LongestMessage(), LongestPart() - done);
    CutParts(done, message_bytes);
    if (ranges_[rank()].length > 0) {
      std::memcpy(fabric_->outbox(), collective.part.data() + done, ranges_[rank()].length);
    }
    co_await Exchange({Pattern::kAllGather, message_bytes});
    for (int r = 0; r < size(); ++r) {
      collective.whole.CopyFrom(fabric_->inbox(r), ranges_[r].offset, ranges_[r].length);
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

size_t Group::LongestMessage() const { return fabric_->capacity() / size() / kLine * kLine; }

size_t Group::LongestPart() const {
  return std::ranges::max_element(headers_, {}, &Header::part_bytes)->part_bytes;
}

void Group::CutParts(size_t done, size_t message_bytes) {
  size_t part_start = 0;
  for (int r = 0; r < size(); ++r) {
    const size_t part_bytes = headers_[r].part_bytes;
    const size_t sent = std::min(done, part_bytes);
    ranges_[r] = {part_start + sent, std::min(message_bytes, part_bytes - sent)};
    part_start += part_bytes;
  }
}

Task Group::Scatter(const Segments& whole, size_t message_bytes) {
  for (int r = 0; r < size(); ++r) {
    if (r == rank()) continue;
    whole.CopyTo(fabric_->outbox() + (r * message_bytes), ranges_[r].offset, ranges_[r].length);
  }
  return Exchange({Pattern::kAllToAll, message_bytes});
}

void Group::ReduceInboxes(const Collective& collective, Range own, size_t inbox_offset,
                          std::byte* out) {
  const Signature& signature = collective.header.signature;
  // Relative to the largest, equal weights are exactly 1 and no weight can cause an overflow.
  const double largest = std::ranges::max_element(headers_, {}, &Header::weight)->weight;
  collective.whole.ForEach(own.offset, own.length, [&](std::span<std::byte> piece, size_t done) {
    contributions_.clear();
    for (int r = 0; r < size(); ++r) {
      if (headers_[r].weight == 0) continue;
      const std::byte* data = r == rank() ? piece.data() : fabric_->inbox(r) + inbox_offset + done;
      contributions_.push_back({.data = data, .weight = headers_[r].weight / largest});
    }
    Reduce(signature.dtype, signature.op, contributions_, {out + done, piece.size()});
  });
}

}  // namespace convoy

#include "collectives/gpu/nccl_plan.h"

#include <algorithm>

namespace convoy {
namespace {

using Call = NcclCall::Kind;

template <typename Field>
bool AllEqual(std::span<const Header> headers, Field Header::* field) {
  return std::ranges::count(headers, headers.front().*field, field) == std::ssize(headers);
}

bool AnyIsWeightless(std::span<const Header> headers) {
  return std::ranges::count(headers, 0.0, &Header::weight) > 0;
}

NcclReduction ReductionFor(std::span<const Header> headers, int rank) {
  const Signature& signature = headers.front().signature;
  if (AllEqual(headers, &Header::weight) && !AnyIsWeightless(headers)) {
    // With one rank, use a sum: it needs no work, whereas a mean would launch a kernel for each
    // tensor.
    return {.dtype = signature.dtype, .op = headers.size() == 1 ? ReduceOp::kSum : signature.op};
  }
  return {.dtype = signature.dtype, .factor = ShareOfWeight(headers, rank)};
}

// NCCL's all-gather and reduce-scatter require equal parts. Unequal parts take one broadcast or one
// reduce for each rank instead.
void PlanAllGather(const Collective& collective, std::span<const Header> headers, int rank,
                   NcclPlan& plan) {
  std::byte* place = collective.whole.Pieces().front().data();
  const std::span<std::byte> part = collective.part;
  if (AllEqual(headers, &Header::part_bytes)) {
    plan.calls.push_back({Call::kAllGather, part.data(), place, part.size()});
    return;
  }
  for (int root = 0; root < std::ssize(headers); place += headers[root++].part_bytes) {
    if (headers[root].part_bytes == 0) continue;
    plan.calls.push_back({Call::kBroadcast, root == rank ? part.data() : place, place,
                          headers[root].part_bytes, root});
  }
}

void PlanReduceScatter(const Collective& collective, std::span<const Header> headers, int rank,
                       std::span<std::byte> scratch, NcclPlan& plan) {
  const std::byte* place = collective.whole.Pieces().front().data();
  const std::span<std::byte> part = collective.part;
  const size_t element = DTypeBits(plan.reduction.dtype) / 8;
  if (AllEqual(headers, &Header::part_bytes) && !AnyIsWeightless(headers)) {
    plan.calls.push_back({Call::kReduceScatter, place, part.data(), part.size() / element});
    return;
  }
  // The input is const and cannot be zeroed, so a rank of weight 0 sends zeroed scratch memory in
  // its place, chunk by chunk.
  const bool sends_zeros = headers[rank].weight == 0;
  if (sends_zeros) plan.zeros.push_back(scratch);
  const size_t longest = AnyIsWeightless(headers) ? scratch.size() : collective.whole.size();
  for (int root = 0; root < std::ssize(headers); place += headers[root++].part_bytes) {
    for (size_t done = 0; done < headers[root].part_bytes; done += longest) {
      plan.calls.push_back({Call::kReduce, sends_zeros ? scratch.data() : place + done,
                            root == rank ? part.data() + done : nullptr,
                            std::min(longest, headers[root].part_bytes - done) / element, root});
    }
  }
}

// A tensor with equal slices uses NCCL's reduce-scatter or all-gather, in place. Unequal slices are
// gathered with broadcasts, and reduced with an all-reduce, which does more than is needed but is a
// single call.
void PlanSlices(const Collective& collective, std::span<const Header> headers, int rank,
                NcclPlan& plan) {
  const Signature& signature = collective.header.signature;
  const int ranks = static_cast<int>(headers.size());
  const bool reduces = signature.kind == Signature::Kind::kReduceScatter;
  if (reduces) plan.reduction = ReductionFor(headers, rank);
  for (const std::span<std::byte> bytes : collective.whole.Pieces()) {
    const Memory tensor{signature.dtype, bytes};
    const Memory own = tensor.SliceOf(rank, ranks);
    const bool is_even = tensor.SliceOf(0, ranks).bytes.size() * ranks == bytes.size();
    if (reduces) {
      if (headers[rank].weight == 0) plan.zeros.push_back(bytes);
      plan.calls.push_back(
          is_even ? NcclCall{Call::kReduceScatter, bytes.data(), own.bytes.data(), own.elements()}
                  : NcclCall{Call::kAllReduce, bytes.data(), bytes.data(), tensor.elements()});
    } else if (is_even) {
      plan.calls.push_back({Call::kAllGather, own.bytes.data(), bytes.data(), own.bytes.size()});
    } else {
      for (int root = 0; root < ranks; ++root) {
        const std::span slice = tensor.SliceOf(root, ranks).bytes;
        if (slice.empty()) break;
        plan.calls.push_back({Call::kBroadcast, slice.data(), slice.data(), slice.size(), root});
      }
    }
  }
}

}  // namespace

double ShareOfWeight(std::span<const Header> headers, int rank) {
  const double largest = std::ranges::max_element(headers, {}, &Header::weight)->weight;
  if (largest == 0) return 0;
  double total = 0;
  for (const Header& header : headers) total += header.weight / largest;
  return headers[rank].weight / largest / total;
}

NcclPlan PlanNcclCalls(const Collective& collective, std::span<const Header> headers, int rank,
                       std::span<std::byte> scratch) {
  const Signature& signature = collective.header.signature;
  NcclPlan plan;
  if (collective.whole.size() == 0) return plan;
  if (signature.sliced) {
    PlanSlices(collective, headers, rank, plan);
  } else if (signature.kind == Signature::Kind::kAllReduce) {
    plan.reduction = ReductionFor(headers, rank);
    for (const std::span<std::byte> piece : collective.whole.Pieces()) {
      if (headers[rank].weight == 0) plan.zeros.push_back(piece);
      plan.calls.push_back({Call::kAllReduce, piece.data(), piece.data(),
                            piece.size() * 8 / DTypeBits(signature.dtype)});
    }
  } else if (signature.kind == Signature::Kind::kBroadcast) {
    for (const std::span<std::byte> piece : collective.whole.Pieces()) {
      plan.calls.push_back(
          {Call::kBroadcast, piece.data(), piece.data(), piece.size(), signature.root});
    }
  } else if (signature.kind == Signature::Kind::kAllGather) {
    PlanAllGather(collective, headers, rank, plan);
  } else {
    plan.reduction = ReductionFor(headers, rank);
    PlanReduceScatter(collective, headers, rank, scratch, plan);
  }
  return plan;
}

}  // namespace convoy

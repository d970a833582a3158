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

}  // namespace

RankWeight RankWeight::Of(const Signature& signature, std::span<const Header> headers, int rank) {
  if (signature.op != ReduceOp::kMean) return {};
  const double largest = std::ranges::max_element(headers, {}, &Header::weight)->weight;
  if (largest == 0) return {.own = 0, .is_even = false};
  RankWeight weight{.own = headers[rank].weight / largest,
                    .total = 0,
                    .is_even = AllEqual(headers, &Header::weight)};
  for (const Header& header : headers) weight.total += header.weight / largest;
  return weight;
}

NcclReduction ReductionFor(const Signature& signature, std::span<const Header> headers, int rank) {
  const RankWeight weight = RankWeight::Of(signature, headers, rank);
  if (!weight.is_even) return {.dtype = signature.dtype, .factor = weight.own / weight.total};
  // With one rank, use a sum: it needs no work, whereas a mean would launch a kernel.
  return {.dtype = signature.dtype, .op = headers.size() == 1 ? ReduceOp::kSum : signature.op};
}

NcclPlan PlanNcclCalls(const Collective& collective, std::span<const Header> headers, int rank,
                       std::span<std::byte> scratch) {
  const Signature& signature = collective.header.signature;
  NcclPlan plan;
  if (collective.whole.size() == 0) return plan;
  const std::span<std::byte> whole = collective.whole.Pieces().front();
  if (signature.kind == Signature::Kind::kAllReduce) {
    plan.reduction = ReductionFor(signature, headers, rank);
    if (RankWeight::Of(signature, headers, rank).own == 0) plan.zeros.push_back(whole);
    plan.calls.push_back({Call::kAllReduce, whole.data(), whole.data(),
                          whole.size() * 8 / DTypeBits(signature.dtype)});
  } else if (signature.kind == Signature::Kind::kBroadcast) {
    plan.calls.push_back(
        {Call::kBroadcast, whole.data(), whole.data(), whole.size(), signature.root});
  } else if (signature.kind == Signature::Kind::kAllGather) {
    PlanAllGather(collective, headers, rank, plan);
  } else {
    plan.reduction = ReductionFor(signature, headers, rank);
    PlanReduceScatter(collective, headers, rank, scratch, plan);
  }
  return plan;
}

}  // namespace convoy

#include "collectives/collective.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "collectives/reduce.h"
#include "convoy/core/status.h"
#include "core/internal/crc32c.h"
#include "core/internal/finite.h"

namespace convoy {

using Kind = Signature::Kind;

std::string Signature::ToString() const {
  constexpr std::array kOps = {"sum", "mean", "min", "max"};
  const std::string data = absl::StrCat(bytes * 8 / DTypeBits(dtype), " x ", DTypeName(dtype));
  const char* op_name = kOps.at(static_cast<size_t>(op));
  std::string text = "a barrier";
  if (kind == Kind::kAllReduce) text = absl::StrFormat("an all-reduce (%s of %s)", op_name, data);
  if (kind == Kind::kAllGather) text = absl::StrFormat("an all-gather (%s)", data);
  if (kind == Kind::kReduceScatter) {
    text = absl::StrFormat("a reduce-scatter (%s of %s)", op_name, data);
  }
  if (kind == Kind::kBroadcast) {
    text = absl::StrFormat("a broadcast (%d bytes from rank %d)", bytes, root);
  }
  if (kind == Kind::kBitwiseOr) text = absl::StrFormat("an exchange of flags (%d bytes)", bytes);
  if (kind == Kind::kNcclCalls) text = "NCCL calls";
  if (sliced) absl::StrAppend(&text, " in slices");
  if (narrows) absl::StrAppend(&text, " as ", DTypeName(wire_dtype));
  if (on_gpu) absl::StrAppend(&text, " on the GPU");
  return label[0] == '\0' ? text : absl::StrCat(text, " for '", label.data(), "'");
}

absl::Status CheckAgreement(std::span<const Header> headers, const Members& members) {
  const std::vector<int>& job_ranks = members.job_ranks;
  const auto disagreement = [&](const std::string& how) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Ranks disagree",
        members.is_sub_group() ? absl::StrCat(" in the sub-group of ", members.ToString()) : "",
        ": ", how));
  };
  const auto call_of = [&](size_t rank) {
    Signature signature = headers[rank].signature;
    if (signature.kind == Kind::kBroadcast) signature.root = job_ranks[signature.root];
    return signature.ToString();
  };
  for (size_t rank = 0; rank < headers.size(); ++rank) {
    if (headers[rank].signature.followers == headers.front().signature.followers) continue;
    return disagreement(absl::StrFormat(
        "ranks %d and %d have reached different points of a backward pass or an "
        "update on the GPU. Every rank must finish those before it runs out of input, and make "
        "any collective calls of its own at the same point of them.",
        job_ranks.front(), job_ranks[rank]));
  }
  const auto withdrew = [](const Header& h) { return h.signature.kind == Kind::kWithdrawal; };
  if (std::ranges::any_of(headers, withdrew)) return EndOfInput();

  const Signature& first = headers.front().signature;
  uint64_t part_bytes = 0;
  for (size_t rank = 0; rank < headers.size(); ++rank) {
    part_bytes += headers[rank].part_bytes;
    if (headers[rank].signature == first) continue;
    if (call_of(rank) == call_of(0)) {
      return disagreement(
          absl::StrFormat("in %s, the tensors of ranks %d and %d differ in size. Every "
                          "rank must list the same sizes in the same order.",
                          call_of(0), job_ranks.front(), job_ranks[rank]));
    }
    return disagreement(
        absl::StrFormat("rank %d is in %s, but rank %d is in %s. Every rank must make the same "
                        "collective calls, in the same order and with the same sizes.",
                        job_ranks.front(), call_of(0), job_ranks[rank], call_of(rank)));
  }
  const bool has_parts = first.kind == Kind::kAllGather || first.kind == Kind::kReduceScatter;
  if (has_parts && !first.sliced && part_bytes != first.bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "In %s the ranks' parts add up to %d elements. They must add up to the whole.",
        first.ToString(), part_bytes * 8 / DTypeBits(first.dtype)));
  }
  return absl::OkStatus();
}

void Collective::Reset(Kind kind, absl::string_view label) {
  header = {.signature = {.kind = kind}};
  label.copy(header.signature.label.data(), header.signature.label.size() - 1);
  role = Role::kAlone;
  whole.Clear();
  part = {};
  part_plan = nullptr;
  blocks.clear();
  on_host = check_finite = false;
  finite = true;
  gpu = {};
  misuse.clear();
  failure.reset();
}

void Collective::SetReduction(DType dtype, const ReduceOptions& options) {
  header.signature.dtype = dtype;
  header.signature.op = options.op;
  header.weight = options.weight;
  if (!IsReducible(dtype)) {
    misuse = "only integers and floats of 16 bits or more can be reduced.";
  } else if (header.signature.on_gpu && DTypeBits(dtype) == 16 && !IsFloat(dtype)) {
    misuse = "NCCL cannot reduce 16-bit integers. Use 32-bit ones.";
  } else if (options.weight < 0 || !std::isfinite(options.weight)) {
    misuse = absl::StrCat("its weight is ", options.weight, ". Give one of 0 or more.");
  } else if (options.weight != 1 && (options.op != ReduceOp::kMean || !IsFloat(dtype))) {
    misuse = "only a mean of floats takes a weight.";
  }
}

void Collective::AddTensor(const Memory& tensor) {
  whole.Append(tensor.bytes);
  header.signature.bytes = whole.size();
  if (tensor.bytes.empty()) return;  // An empty tensor counts as neither host nor GPU memory.
  AddPlace(tensor.gpu);
  if (!tensor.gpu && !header.signature.sliced) return;
  const uint64_t end = whole.size();
  header.signature.cuts = Crc32c(std::as_bytes(std::span(&end, 1)), header.signature.cuts);
}

void Collective::SetPart(const Memory& tensor) {
  part = tensor.bytes;
  header.part_bytes = part.size();
  if (!part.empty()) AddPlace(tensor.gpu);
  if (tensor.dtype != header.signature.dtype) {
    misuse = absl::StrCat("its part is ", DTypeName(tensor.dtype), ", another dtype.");
  }
}

void Collective::AddPlace(const std::optional<OnGpu>& place) {
  on_host |= !place;
  header.signature.on_gpu |= place.has_value();
  if (place && std::ranges::count(gpu.callers, *place) == 0) gpu.callers.push_back(*place);
  if (on_host && header.signature.on_gpu) {
    misuse = "some of its tensors are the host's. Give those a call of their own.";
  }
}

}  // namespace convoy

#include "collectives/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/internal/finite.h"
#include "core/internal/float16.h"
#include "core/internal/vector_code.h"

namespace convoy {
namespace {

using Contributions = std::span<const Contribution>;

// Computes out = finish(combine(... combine(weigh(c0), weigh(c1)) ...)). The running totals are
// kept in a tile that stays in the L1 cache. Each pass over the tile also reads a contribution from
// memory, so that the arithmetic overlaps the loads.
template <typename T, typename Total>
void Fold(Contributions contributions, std::span<std::byte> out, auto weigh, auto combine,
          auto finish) {
  const auto loader = [weigh](const Contribution& contribution, size_t start) {
    return [weigh, in = reinterpret_cast<const T*>(contribution.data) + start,
            weight = static_cast<Total>(contribution.weight)](size_t i) {
      return weigh(static_cast<Total>(Load(in[i])), weight);
    };
  };
  const auto store = [&](size_t start, size_t size, auto total) {
    T* result = reinterpret_cast<T*>(out.data()) + start;
    CONVOY_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < size; ++i) Store(static_cast<Computed<T>>(finish(total(i))), result[i]);
  };

  const size_t count = out.size() / sizeof(T);
  if (contributions.size() == 1) return store(0, count, loader(contributions[0], 0));
  if (contributions.size() == 2) {
    const auto first = loader(contributions[0], 0);
    const auto second = loader(contributions[1], 0);
    return store(0, count, [=](size_t i) { return combine(first(i), second(i)); });
  }
  constexpr size_t kTile = 1024 / sizeof(Total);
  alignas(64) std::array<Total, kTile> totals;
  for (size_t start = 0; start < count; start += kTile) {
    const size_t size = std::min(kTile, count - start);
    const auto first = loader(contributions.front(), start);
    for (size_t i = 0; i < size; ++i) totals[i] = first(i);
    for (const Contribution& contribution : contributions.subspan(1, contributions.size() - 2)) {
      const auto next = loader(contribution, start);
      for (size_t i = 0; i < size; ++i) totals[i] = combine(totals[i], next(i));
    }
    const auto last = loader(contributions.back(), start);
    store(start, size, [&totals, last, combine](size_t i) { return combine(totals[i], last(i)); });
  }
}

template <typename T>
void ReduceAs(ReduceOp op, Contributions contributions, std::span<std::byte> out) {
  using Wide = Computed<T>;
  const auto unweighted = [](auto value, auto /*weight*/) { return value; };
  const auto as_is = [](auto total) { return total; };
  const auto add = [](auto a, auto b) { return static_cast<decltype(a)>(a + b); };

  if (op == ReduceOp::kMin) {
    const auto least = [](Wide a, Wide b) { return b < a || std::isnan(b) ? b : a; };
    Fold<T, Wide>(contributions, out, unweighted, least, as_is);
  } else if (op == ReduceOp::kMax) {
    const auto greatest = [](Wide a, Wide b) { return b > a || std::isnan(b) ? b : a; };
    Fold<T, Wide>(contributions, out, unweighted, greatest, as_is);
  } else if constexpr (std::is_integral_v<T>) {
    if (op == ReduceOp::kSum) {
      Fold<T, std::make_unsigned_t<T>>(contributions, out, unweighted, add, as_is);
    } else {
      using Exact = std::conditional_t<sizeof(T) < 8, int64_t, __int128_t>;
      const auto count = static_cast<Exact>(contributions.size());
      Fold<T, Exact>(contributions, out, unweighted, add, [count](Exact t) { return t / count; });
    }
  } else if (op == ReduceOp::kSum) {
    Fold<T, Wide>(contributions, out, unweighted, add, as_is);
  } else {
    double sum = 0;
    for (const Contribution& contribution : contributions) sum += contribution.weight;
    const auto divisor = static_cast<Wide>(sum);
    Fold<T, Wide>(
        contributions, out, [](Wide value, Wide weight) { return value * weight; }, add,
        [divisor](Wide total) { return total / divisor; });
  }
}

// Gradients are floats, so only float reductions are worth compiling for each SIMD width.
CONVOY_VECTOR_CODE void ReduceFloats(DType dtype, ReduceOp op, Contributions contributions,
                                     std::span<std::byte> out) {
  if (dtype == DType::kF32) ReduceAs<float>(op, contributions, out);
  if (dtype == DType::kF64) ReduceAs<double>(op, contributions, out);
  if (dtype == DType::kF16) ReduceAs<Float16>(op, contributions, out);
  if (dtype == DType::kBF16) ReduceAs<BFloat16>(op, contributions, out);
}

CONVOY_VECTOR_CODE void BlendFloats(FloatType type, const BlendPiece& piece) {
  BlendElements(type, piece, {.end = piece.elements});
}

void ReduceIntegers(DType dtype, ReduceOp op, Contributions contributions,
                    std::span<std::byte> out) {
  if (dtype == DType::kU8) ReduceAs<uint8_t>(op, contributions, out);
  if (dtype == DType::kI8) ReduceAs<int8_t>(op, contributions, out);
  if (dtype == DType::kU16) ReduceAs<uint16_t>(op, contributions, out);
  if (dtype == DType::kI16) ReduceAs<int16_t>(op, contributions, out);
  if (dtype == DType::kU32) ReduceAs<uint32_t>(op, contributions, out);
  if (dtype == DType::kI32) ReduceAs<int32_t>(op, contributions, out);
  if (dtype == DType::kU64) ReduceAs<uint64_t>(op, contributions, out);
  if (dtype == DType::kI64) ReduceAs<int64_t>(op, contributions, out);
}

}  // namespace

void BlendOnHost(DType dtype, const BlendPiece& piece) { BlendFloats(FloatTypeOf(dtype), piece); }

bool IsReducible(DType dtype) { return dtype <= DType::kF64; }

void Reduce(DType dtype, ReduceOp op, Contributions contributions, std::span<std::byte> out) {
  if (contributions.empty()) {
    std::ranges::fill(out, std::byte{0});
  } else if (IsFloat(dtype)) {
    ReduceFloats(dtype, op, contributions, out);
  } else {
    ReduceIntegers(dtype, op, contributions, out);
  }
}

}  // namespace convoy

// What every back end must do. Under mpirun each process is a rank; with the arguments
// RANKS RANKS_PER_HOST the ranks are threads. The chief prints the transport, and a digest of sums
// whose rounding depends on their order.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <iostream>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collectives/internal/bucket_sync.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/crc32c.h"
#include "core/internal/float16.h"
#include "tests/collectives/part_tree_check.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum DType;
using enum ReduceOp;
using ::testing::Each;

// Set by main.
std::function<void(const std::function<void(Job&)>&)> on_all_ranks;

constexpr std::array kReducible = {kU8,  kI8,  kU16, kI16,  kU32, kI32,
                                   kU64, kI64, kF16, kBF16, kF32, kF64};
// So many floats take more than one round of the fabric, and are no multiple of anything.
size_t Large(Job& job) {
  return job.communicator().transport() == "shared memory" ? 140'003 : 1'100'003;
}

// Numbers in any reducible dtype.
class Numbers {
 public:
  Numbers(DType dtype, size_t count, const std::function<double(size_t)>& value = nullptr)
      : spec_{dtype, {static_cast<int64_t>(count)}}, memory_(count) {
    for (size_t i = 0; value && i < count; ++i) Set(i, value(i));
  }

  TensorView view() { return {memory_.data(), spec_}; }
  bool operator==(const Numbers&) const = default;

 private:
  template <typename T>
  void Store(size_t index, T value) {
    std::memcpy(view().data() + (index * sizeof(T)), &value, sizeof(T));
  }

  void Set(size_t index, double value) {
    const auto whole = static_cast<int64_t>(value);
    if (spec_.dtype == kF64) return Store(index, value);
    if (spec_.dtype == kF32) return Store(index, static_cast<float>(value));
    if (spec_.dtype == kF16) return Store(index, ToFloat16(static_cast<float>(value)));
    if (spec_.dtype == kBF16) return Store(index, ToBFloat16(static_cast<float>(value)));
    const size_t bytes = DTypeBits(spec_.dtype) / 8;
    std::memcpy(view().data() + (index * bytes), &whole, bytes);
  }

  TensorSpec spec_;
  std::vector<uint64_t> memory_;
};

// Small whole numbers, negative where the dtype allows.
double Input(DType dtype, int rank, size_t index) {
  const bool is_unsigned = DTypeName(dtype)[0] == 'U';
  return static_cast<double>(((index * 7) + (rank * size_t{5})) % 23) - (is_unsigned ? 0 : 11);
}

std::vector<float> Ramp(size_t count, size_t first = 0, int factor = 1) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>((first + i) % 1009 * factor);
  return values;
}

// Rank 1 has nothing, and the last has far more than the others.
size_t PartSize(Job& job, int rank) {
  if (rank == job.size() - 1) return Large(job);
  return rank == 1 ? 0 : 3 + (rank * 1000);
}

size_t PartStart(Job& job, int rank) {
  size_t start = 0;
  for (int r = 0; r < rank; ++r) start += PartSize(job, r);
  return start;
}

TEST(Conformance, AllReduceOfEveryDTypeAndOp) {
  on_all_ranks([](Job& job) {
    for (const DType dtype : kReducible) {
      // Each rank's share of a mean of floats is whole, so that no order of summing rounds.
      const bool is_float = dtype >= kF16;
      for (const ReduceOp op : {kSum, kMean, kMin, kMax}) {
        const auto input = [&](int rank, size_t i) {
          return op == kMean && is_float ? Input(dtype, 0, i) + (2 * rank) : Input(dtype, rank, i);
        };
        const auto expected = [&](size_t i) {
          double result = input(0, i);
          for (int r = 1; r < job.size(); ++r) {
            if (op == kSum || op == kMean) result += input(r, i);
            if (op == kMin) result = std::min(result, input(r, i));
            if (op == kMax) result = std::max(result, input(r, i));
          }
          return op == kMean ? result / job.size() : result;
        };
        for (const size_t count : {0, 1, 67, dtype == kU8 || dtype == kI8 ? 8209 : 4111}) {
          Numbers numbers(dtype, count, [&](size_t i) { return input(job.rank(), i); });
          ASSERT_OK(job.communicator().AllReduce(numbers.view(), {.op = op}).Wait());
          EXPECT_TRUE(numbers == Numbers(dtype, count, expected))
              << numbers.view().spec().ToString() << ", op " << static_cast<int>(op);
        }
      }
    }
  });
}

TEST(Conformance, AListOfTensorsIsReducedAsOne) {
  on_all_ranks([](Job& job) {
    std::vector<std::vector<float>> tensors;
    for (const size_t count : {size_t{5}, size_t{0}, Large(job), size_t{33}}) {
      tensors.push_back(Ramp(count, count, job.rank() + 1));
    }
    const std::vector<TensorView> views(tensors.begin(), tensors.end());
    ASSERT_OK(job.communicator().AllReduce(views).Wait());
    for (const std::vector<float>& tensor : tensors) {
      EXPECT_TRUE(tensor == Ramp(tensor.size(), tensor.size(), job.size() * (job.size() + 1) / 2));
    }
  });
}

TEST(Conformance, AWeightedMeanIgnoresRanksWithoutWeight) {
  on_all_ranks([](Job& job) {
    const int rank = job.rank();
    for (const size_t count : {2, 5000}) {
      std::vector<double> values(count, rank == 0 ? std::nan("") : rank);
      ASSERT_OK(job.communicator().AllReduce(values, {.op = kMean, .weight = 1.0 * rank}).Wait());
      // The sum of r * r over that of r.
      const double expected = job.size() == 1 ? 0 : ((2.0 * job.size()) - 1) / 3;
      EXPECT_THAT(values, Each(::testing::DoubleEq(expected)));
    }
  });
}

TEST(Conformance, ExtremeValuesSurvive) {
  on_all_ranks([](Job& job) {
    int64_t largest = std::numeric_limits<int64_t>::max();
    ASSERT_OK(job.communicator().AllReduce(largest, {.op = kMean}).Wait());
    EXPECT_EQ(largest, std::numeric_limits<int64_t>::max());

    Numbers halves(kF16, 5000, [](size_t) { return 65504; });
    const Numbers before = halves;
    ASSERT_OK(job.communicator().AllReduce(halves.view(), {.op = kMean}).Wait());
    EXPECT_TRUE(halves == before);

    for (const ReduceOp op : {kMin, kMax}) {
      float value = job.rank() == job.size() / 2 ? std::nanf("") : 1;
      ASSERT_OK(job.communicator().AllReduce(value, {.op = op}).Wait());
      EXPECT_TRUE(std::isnan(value));
    }
  });
}

TEST(Conformance, BroadcastFromEveryRoot) {
  on_all_ranks([](Job& job) {
    for (int root = 0; root < job.size(); ++root) {
      for (const size_t count : {size_t{0}, size_t{3}, root == job.size() - 1 ? Large(job) : 100}) {
        std::vector<float> values = Ramp(count, job.rank());
        ASSERT_OK(job.communicator().Broadcast(values, root).Wait());
        EXPECT_TRUE(values == Ramp(count, root));
      }
    }
  });
}

TEST(Conformance, AllGatherAndReduceScatterOfUnevenPartsInPlace) {
  on_all_ranks([](Job& job) {
    const size_t start = PartStart(job, job.rank());
    const size_t total = PartStart(job, job.size());
    const int factor = job.size() * (job.size() + 1) / 2;
    std::vector<float> whole = Ramp(total, 0, job.rank() + 1);
    const std::span part = std::span(whole).subspan(start, PartSize(job, job.rank()));

    ASSERT_OK(job.communicator().ReduceScatter(whole, part).Wait());
    EXPECT_TRUE(std::ranges::equal(part, Ramp(part.size(), start, factor)));
    ASSERT_OK(job.communicator().AllGather(part, whole).Wait());
    EXPECT_TRUE(whole == Ramp(total, 0, factor));

    std::vector<float> nothing;
    EXPECT_OK(job.communicator().AllGather(nothing, nothing).Wait());
    EXPECT_OK(job.communicator().ReduceScatter(nothing, nothing).Wait());
  });
}

TEST(Conformance, StringsOfAnyLength) {
  on_all_ranks([](Job& job) {
    const auto texts = job.communicator().AllGatherStrings(std::string(job.rank(), 'x')).value();
    for (int r = 0; r < job.size(); ++r) EXPECT_EQ(texts.at(r), std::string(r, 'x'));
    EXPECT_THAT(job.communicator().BroadcastString(absl::StrCat("from ", job.rank())),
                IsOkAndHolds("from 0"));
  });
}

TEST(Conformance, CollectivesInFlightFinishInAnyOrderOfWaiting) {
  on_all_ranks([](Job& job) {
    std::vector<std::vector<int32_t>> buffers(12, std::vector<int32_t>(3000, 1));
    std::vector<Work> works;
    for (std::vector<int32_t>& buffer : buffers) {
      works.push_back(job.communicator().AllReduce(buffer));
      works.push_back(job.communicator().Barrier());
    }
    if (job.rank() % 2 == 1) std::ranges::reverse(works);
    for (Work& work : works) EXPECT_OK(work.Wait());
    EXPECT_THAT(buffers, Each(Each(job.size())));
  });
}

TEST(Conformance, GradientsMayArriveInAnotherOrderOnEachRank) {
  on_all_ranks([](Job& job) {
    std::vector<std::vector<float>> gradients(4, std::vector<float>(3000));
    GradientSync sync(std::vector<TensorSpec>(4, {kF32, {3000}}), {.bucket_bytes = 20'000});
    for (const bool poisoned : {false, true}) {
      sync.Begin(job.communicator());
      for (size_t n = 0; n < 4; ++n) {
        const size_t i = (n + job.rank()) % 4;
        const bool used = i < 2 || (i == 2 && job.is_chief());
        std::ranges::fill(gradients[i], used ? static_cast<float>(60 * (i + 1)) : 0.0F);
        if (poisoned && i == 1 && job.rank() == job.size() - 1) gradients[1][1] = INFINITY;
        sync.SetReady(i, gradients[i], used);
      }
      EXPECT_EQ(sync.Finish().value().finite, !poisoned);
      for (size_t i = 0; i < 4; ++i) EXPECT_EQ(sync.was_used(i), i < 3);
      EXPECT_THAT(gradients[0], Each(60.0F));
      EXPECT_THAT(gradients[2], Each(::testing::FloatEq(180.0F / static_cast<float>(job.size()))));
    }
  });
}

TEST(Conformance, SlicesAreAveragedAndGatheredInEveryWireDType) {
  on_all_ranks([](Job& job) {
    for (const auto wire : {std::optional<DType>(), std::optional(kF16)}) {
      for (const double weight : {1.0, 1.0 * job.rank()}) {
        if (job.size() == 1 && weight == 0) continue;
        std::vector<std::vector<float>> gradients;
        std::vector<TensorSpec> specs;
        for (const size_t count : {size_t{1}, size_t{0}, wire ? 999 : Large(job), size_t{47}}) {
          gradients.push_back(Ramp(count, count));
          for (float& value : gradients.back()) value += static_cast<float>(6 * job.rank());
          if (weight == 0) std::ranges::fill(gradients.back(), NAN);
          specs.push_back(TensorView(gradients.back()).spec());
        }
        double shift = 6 * job.rank();
        ASSERT_OK(job.communicator().AllReduce(shift, {.op = kMean, .weight = weight}).Wait());

        BucketSync sync(specs, {.wire_dtype = wire}, BucketSync::Extent::kOwnSlice);
        sync.Begin(job.communicator(), weight, /*check=*/true);
        std::vector<Memory> memory;
        for (size_t i = 0; i < gradients.size(); ++i) {
          sync.SetReady(i, memory.emplace_back(Memory::Of(gradients[i])), /*used=*/true);
        }
        ASSERT_THAT(sync.Finish(), IsOkAndHolds(true));
        ASSERT_OK(job.communicator().services().GatherSlices(memory, "means"));
        for (const std::vector<float>& mean : gradients) {
          const auto is_near = [&](float a, float b) {
            return std::abs(a - b - shift) < (wire ? 1.5 : 1e-3);
          };
          EXPECT_TRUE(std::ranges::equal(mean, Ramp(mean.size(), mean.size()), is_near));
        }
      }
    }
  });
}

TEST(Conformance, FlagsOfAnyLengthAreCombined) {
  on_all_ranks([](Job& job) {
    for (const size_t size : {40, 9000}) {
      std::vector<std::byte> flags(size);
      std::vector<std::byte> expected(size);
      for (int r = 0; r < job.size(); ++r) {
        expected[size - 1 - (r / 2)] |= std::byte{1} << (r % 2);
        if (r == job.rank()) flags[size - 1 - (r / 2)] = std::byte{1} << (r % 2);
      }
      ASSERT_OK(job.communicator().services().BitwiseOr(flags, "flags").Wait());
      EXPECT_TRUE(flags == expected);
    }
  });
}

template <typename T>
void CheckPartTree(Job& job, DType dtype, int parts, size_t elements) {
  std::deque<std::vector<T>> arrays;
  const auto place = [&](const std::vector<T>& values) {
    return Memory{dtype, std::as_writable_bytes(std::span(arrays.emplace_back(values)))};
  };
  PartTreeCheck<T>(parts, elements).Run(job, dtype, place, [&](const Memory&) {
    return arrays.front();
  });
}

TEST(Conformance, TheMeanOfPartsIsThatOfTheirTree) {
  on_all_ranks([](Job& job) {
    for (int parts = job.size(); parts < job.size() + 12; ++parts) {
      CheckPartTree<float>(job, kF32, parts, 151);
    }
    CheckPartTree<Float16>(job, kF16, job.size() + 4, 151);
    CheckPartTree<BFloat16>(job, kBF16, job.size() + 4, 151);
    CheckPartTree<double>(job, kF64, job.size() + 3, Large(job) / 2);
  });
}

TEST(Conformance, RoundedSumsHaveTheSameBitsOnAllRanks) {
  on_all_ranks([](Job& job) {
    std::mt19937 random(job.rank());
    uint32_t digest = 0;
    for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
      for (const size_t count : {7, 20'011}) {
        Numbers numbers(dtype, count,
                        [&](size_t) { return (1e-9 * static_cast<double>(random())) - 2; });
        ASSERT_OK(job.communicator().AllReduce(numbers.view(), {.op = kMean}).Wait());
        digest = Crc32c(numbers.view().bytes(), digest);
      }
    }
    std::vector<uint32_t> digests(job.size());
    ASSERT_OK(job.communicator().AllGather(digest, digests).Wait());
    EXPECT_THAT(digests, Each(digest));
    if (job.is_chief()) {
      std::cout << "transport: " << job.communicator().transport() << "\ndigest: " << digest
                << "\n";
    }
  });
}

}  // namespace
}  // namespace convoy::test

int main(int argc, char** argv) {
  using convoy::test::on_all_ranks;
  GTEST_FLAG_SET(brief, true);
  ::testing::InitGoogleMock(&argc, argv);
  if (argc == 3) {
    on_all_ranks = [&](const auto& body) {
      convoy::test::ExpectOnRanks(std::stoi(argv[1]), body, {.ranks_per_host = std::stoi(argv[2])});
    };
    return RUN_ALL_TESTS();
  }
  return convoy::Main([](convoy::Job& job) {
    on_all_ranks = [&](const auto& body) { body(job); };
    return RUN_ALL_TESTS() == 0 ? absl::OkStatus() : absl::InternalError("Tests failed.");
  });
}

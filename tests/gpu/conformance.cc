// What the GPU back end must do, on the real libraries and on the stand-in alike. Under mpirun each
// process is a rank; with the argument RANKS the ranks are threads. Where it can, a test takes the
// host's collective for what is right.
#include <nccl.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <numeric>

#include "convoy/collectives/gradient_sync.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/scaffold.h"
#include "convoy/session_manager/session.h"
#include "convoy/testing/temp_directory.h"
#include "core/internal/float16.h"
#include "optimizer/internal/gradient_check.h"
#include "tests/collectives/part_tree_check.h"
#include "tests/gpu/gpu_memory.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum DType;
using enum ReduceOp;
using Floats = std::vector<float>;
using ::testing::Each;
using ::testing::FloatNear;
using ::testing::Pointwise;

// Set by main.
std::function<void(const std::function<void(Job&, const Stream&)>&)> on_all_ranks;

Floats Ramp(size_t count, int rank) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + (rank * size_t{7})) % 61);
  return values;
}

// Small whole numbers whose mean over the ranks is whole too.
std::vector<uint8_t> Numbers(DType dtype, size_t count, int rank) {
  const size_t width = DTypeBits(dtype) / 8;
  std::vector<uint8_t> bytes(count * width);
  for (size_t i = 0; i < count; ++i) {
    const auto whole =
        static_cast<int64_t>(i % 7) + (int64_t{2} * rank) - (DTypeName(dtype)[0] == 'U' ? 0 : 4);
    const auto store = [&](auto value) { std::memcpy(&bytes[i * width], &value, sizeof(value)); };
    std::memcpy(&bytes[i * width], &whole, width);
    if (dtype == kF64) store(static_cast<double>(whole));
    if (dtype == kF32) store(static_cast<float>(whole));
    if (dtype == kF16) store(ToFloat16(static_cast<float>(whole)));
    if (dtype == kBF16) store(ToBFloat16(static_cast<float>(whole)));
  }
  return bytes;
}

TEST(GpuConformance, AllReduceOfEveryDTypeAndOp) {
  on_all_ranks([](Job& job, const Stream& stream) {
    Communicator& ranks = job.communicator();
    for (const DType dtype : {kU8, kI8, kU32, kI32, kU64, kI64, kF16, kBF16, kF32, kF64}) {
      for (const ReduceOp op : {kSum, kMean, kMin, kMax}) {
        // NCCL rounds 1/n first. The weighted tests below have a tolerance for that.
        if (op == kMean && dtype >= kF16 && !std::has_single_bit<unsigned>(job.size())) continue;
        std::vector<uint8_t> expected = Numbers(dtype, 1031, job.rank());
        const GpuVector numbers(stream, expected, dtype);
        ASSERT_OK(ranks.AllReduce(numbers.view(), {.op = op}).Wait());
        ASSERT_OK(ranks.AllReduce({expected.data(), {dtype, {1031}}}, {.op = op}).Wait());
        EXPECT_TRUE(numbers.Read() == expected) << DTypeName(dtype) << static_cast<int>(op);
      }
    }
  });
}

TEST(GpuConformance, AListOnSeveralStreamsIsReducedAsOne) {
  on_all_ranks([](Job& job, const Stream& stream) {
    const Stream other;
    Floats first = Ramp(5, job.rank());
    Floats second = Ramp(70'001, job.rank());
    const GpuVector gpu_first(stream, first);
    const GpuVector gpu_second(other, second);
    const std::vector<TensorView> list = {gpu_first.view(), gpu_first.view(0, 0),
                                          gpu_second.view()};
    ASSERT_OK(job.communicator().AllReduce(list).Wait());
    ASSERT_OK(job.communicator().AllReduce(std::vector<TensorView>{first, second}).Wait());
    EXPECT_EQ(gpu_first.Read(), first);
    EXPECT_TRUE(gpu_second.Read() == second);
  });
}

TEST(GpuConformance, AWeightedMeanIgnoresRanksWithoutWeight) {
  on_all_ranks([](Job& job, const Stream& stream) {
    Communicator& ranks = job.communicator();
    for (const double weight : {1.0, 1.0 + job.rank(), 1.0 * job.rank(), 0.0}) {
      const ReduceOptions mean{.op = kMean, .weight = weight};
      const size_t total = size_t{40} * job.size();
      Floats whole = weight == 0 ? Floats(total, NAN) : Ramp(total, job.rank());
      Floats part(40);
      const GpuVector gpu_whole(stream, whole);
      const GpuVector gpu_part(stream, part);
      ASSERT_OK(ranks.ReduceScatter(gpu_whole.view(), gpu_part.view(), mean).Wait());
      ASSERT_OK(ranks.ReduceScatter(whole, part, mean).Wait());
      EXPECT_THAT(gpu_part.Read(), Pointwise(FloatNear(1e-4F), part));
      EXPECT_EQ(std::isnan(gpu_whole.Read().front()), weight == 0) << "The input is only read.";

      ASSERT_OK(ranks.AllReduce(gpu_whole.view(), mean).Wait());
      ASSERT_OK(ranks.AllReduce(whole, mean).Wait());
      EXPECT_THAT(gpu_whole.Read(), Pointwise(FloatNear(1e-4F), whole));
    }
  });
}

TEST(GpuConformance, BroadcastOfMixedDTypesFromEveryRoot) {
  on_all_ranks([](Job& job, const Stream& stream) {
    for (int root = 0; root < job.size(); ++root) {
      const GpuVector floats(stream, Ramp(1000, job.rank()));
      const GpuVector shorts(stream, std::vector<int16_t>(3, static_cast<int16_t>(job.rank())));
      ASSERT_OK(
          job.communicator().Broadcast(std::vector{floats.view(), shorts.view()}, root).Wait());
      EXPECT_EQ(floats.Read(), Ramp(1000, root));
      EXPECT_THAT(shorts.Read(), Each(root));
    }
  });
}

TEST(GpuConformance, ReduceScatterAndAllGatherOfEvenAndUnevenPartsInPlace) {
  on_all_ranks([](Job& job, const Stream& stream) {
    Communicator& ranks = job.communicator();
    for (const bool even : {true, false}) {
      std::vector<size_t> sizes(job.size(), 300);
      for (size_t r = 1; !even && r < sizes.size(); ++r) sizes[r] = (r - 1) * 501;
      const size_t first = std::reduce(sizes.begin(), sizes.begin() + job.rank());
      Floats expected = Ramp(std::reduce(sizes.begin(), sizes.end()), job.rank());
      const GpuVector whole(stream, expected);
      const TensorView part = whole.view(first, sizes[job.rank()]);
      ASSERT_OK(ranks.ReduceScatter(whole.view(), part).Wait());
      ASSERT_OK(ranks.AllGather(part, whole.view()).Wait());
      ASSERT_OK(ranks.AllReduce(expected).Wait());
      EXPECT_EQ(whole.Read(), expected);
    }
  });
}

TEST(GpuConformance, CollectivesInFlightMixWithTheHostsAndFinishInAnyOrder) {
  on_all_ranks([](Job& job, const Stream& stream) {
    const GpuVector ones(stream, std::vector<int32_t>(1200, 1));
    std::vector<Work> works;
    for (size_t first = 0; first < 1200; first += 100) {
      works.push_back(job.communicator().AllReduce(ones.view(first, 100)));
      works.push_back(job.communicator().Barrier());
    }
    if (job.rank() % 2 == 1) std::ranges::reverse(works);
    for (Work& work : works) {
      while (!work.Test()) continue;
    }
    EXPECT_THAT(ones.Read(), Each(job.size()));
  });
}

TEST(GpuConformance, NcclsOwnCallsAreOrderedLikeACollective) {
  on_all_ranks([](Job& job, const Stream& stream) {
    const GpuVector twos(stream, Floats(9, 2));
    const auto multiply = [&](ncclComm_t nccl, cudaStream_t own) {
      EXPECT_EQ(ncclAllReduce(twos.data(), twos.data(), 9, ncclFloat, ncclProd, nccl, own),
                ncclSuccess);
      return absl::OkStatus();
    };
    ASSERT_OK(job.communicator().CallNccl("a product", stream.place(), multiply).Wait());
    EXPECT_THAT(twos.Read(), Each(std::exp2(job.size())));
  });
}

// More tensors than one launch of the kernel takes, arriving in another order on each rank.
TEST(GpuConformance, GradientsAreAveragedAndCheckedInEveryWireDType) {
  constexpr size_t kCount = 150;
  constexpr size_t kSize = 11;
  on_all_ranks([](Job& job, const Stream& stream) {
    for (const auto wire : {std::optional<DType>(), std::optional(kBF16), std::optional(kF16)}) {
      GradientSync sync(std::vector<TensorSpec>(kCount, {kF32, {kSize}}),
                        {.bucket_bytes = 8 * 140 * kSize * sizeof(float), .wire_dtype = wire});
      for (const bool poisoned : {true, false}) {
        const ReduceOptions mean{.op = kMean, .weight = 1.0 + job.rank()};
        Floats expected = Ramp(kCount * kSize, job.rank());
        if (poisoned && job.rank() == job.size() - 1) expected[135 * kSize] = INFINITY;
        const GpuVector gradients(stream, expected);
        sync.Begin(job.communicator(), mean.weight, /*check=*/true);
        for (size_t n = 0; n < kCount; ++n) {
          const size_t i = (n + (job.rank() * size_t{50})) % kCount;
          sync.SetReady(i, gradients.view(i * kSize, kSize));
        }
        EXPECT_EQ(sync.Finish().value().finite, !poisoned);
        if (poisoned) continue;
        ASSERT_OK(job.communicator().AllReduce(expected, mean).Wait());
        const float tolerance = !wire ? 1e-4F : 61.0F / (wire == kF16 ? 256 : 32);
        EXPECT_THAT(gradients.Read(), Pointwise(FloatNear(tolerance), expected));
      }
    }
  });
}

// In 16 bits, 2048 + 1 + 1 would be 2048, and a third of the smallest float16 would be 0.
TEST(GpuConformance, SixteenBitFloatsAreSummedAsOnTheHost) {
  on_all_ranks([](Job& job, const Stream& stream) {
    for (const DType dtype : {kF16, kBF16}) {
      for (const ReduceOp op : {kSum, kMean}) {
        std::vector<uint16_t> expected;
        Floats values = Ramp(1031, job.rank());
        values.push_back(job.is_chief() ? 2048 : 1);
        values.push_back(0x1p-24F);
        for (const float value : values) {
          expected.push_back(dtype == kF16 ? ToFloat16(value).bits : ToBFloat16(value).bits);
        }
        const GpuVector numbers(stream, expected, dtype);
        const TensorView on_host(expected.data(), {dtype, {std::ssize(expected)}});
        ASSERT_OK(job.communicator().AllReduce(numbers.view(), {.op = op}).Wait());
        ASSERT_OK(job.communicator().AllReduce(on_host, {.op = op}).Wait());
        EXPECT_TRUE(numbers.Read() == expected) << DTypeName(dtype) << static_cast<int>(op);
        EXPECT_NE(expected.back(), 0);
      }
    }
  });
}

TEST(GpuConformance, LargeNarrowedGradientsGoInChunks) {
  on_all_ranks([](Job& job, const Stream& stream) {
    constexpr int64_t kSize = (16 << 20) + 1003;
    // Only the chief has weight, so the mean is exact.
    const Floats expected = Ramp(kSize, 0);
    const GpuVector gradient(stream, job.is_chief() ? expected : Floats(kSize, NAN));
    GradientSync sync({gradient.view().spec()}, {.wire_dtype = kBF16});
    sync.Begin(job.communicator(), job.is_chief() ? 5 : 0);
    sync.SetReady(0, gradient.view());
    ASSERT_OK(sync.Finish());
    EXPECT_TRUE(gradient.Read() == expected);
  });
}

// A tensor whose slices are equal on up to four ranks, one whose are not, and one too small to cut.
TEST(GpuConformance, AShardedOptimizerClipsStepsAndResumesAsOnTheHost) {
  constexpr std::array<size_t, 4> kCuts = {0, 192, 1193, 1196};
  on_all_ranks([&](Job& job, const Stream& stream) {
    const auto train = [&](const ShardedOptimizerOptions& options, bool on_gpu) {
      Floats weights = Ramp(kCuts.back(), 0);
      Floats gradients(kCuts.back());
      const GpuVector gpu_weights(stream, weights);
      const GpuVector gpu_gradients(stream, gradients);
      std::vector<ShardedOptimizer::Parameter> parameters;
      for (size_t i = 0; i + 1 < kCuts.size(); ++i) {
        const auto view = [&](Floats& host, const GpuVector<float>& gpu) {
          const size_t count = kCuts.at(i + 1) - kCuts.at(i);
          return on_gpu ? gpu.view(kCuts.at(i), count)
                        : TensorView(std::span(host).subspan(kCuts.at(i), count));
        };
        parameters.push_back(
            {std::to_string(i), view(weights, gpu_weights), view(gradients, gpu_gradients)});
      }
      Scaffold scaffold(job);
      auto optimizer = ShardedOptimizer::Create(scaffold, parameters, options).value();
      const auto update = scaffold.AddTrainOp(
          "update",
          [&](Step& step, int number) {
            step.set_samples(number == 2 ? job.size() - 1.0 - job.rank() : 1);
            std::ranges::copy(Ramp(gradients.size(), job.rank() + number), gradients.begin());
            gpu_gradients.Write(gradients);
            optimizer.Update(step);
          },
          scaffold.AddOp("number", [number = 0]() mutable { return number++ % 3; }));

      const TempDirectory folder;
      Saver saver(scaffold, {.run_dir = job.communicator().BroadcastString(folder.path()).value()});
      const auto three_steps = [&] {
        const auto session = Session::Create(scaffold);
        for (int i = 0; i < 3; ++i) EXPECT_OK(session->Run(update));
        return on_gpu ? gpu_weights.Read() : weights;
      };
      three_steps();
      EXPECT_OK(saver.Save(3));
      Floats straight = three_steps();
      EXPECT_THAT(saver.Restore(), IsOkAndHolds(3));
      EXPECT_EQ(three_steps(), straight);
      EXPECT_OK(job.communicator().Barrier().Wait());
      return straight;
    };
    for (const ShardedOptimizerOptions& options :
         {ShardedOptimizerOptions{.rule = SgdRule{.learning_rate = 1, .momentum = 0.9},
                                  .max_gradient_norm = 100},
          ShardedOptimizerOptions{
              .rule = AdamRule{.learning_rate = 0.1, .amsgrad = true},
              .sync = {.bucket_bytes = 64},
              .loss_scale = LossScaleOptions{.initial = 4, .growth_interval = 2}}}) {
      const Floats on_host = train(options, /*on_gpu=*/false);
      EXPECT_NE(on_host, Ramp(kCuts.back(), 0));
      EXPECT_THAT(train(options, /*on_gpu=*/true), Pointwise(FloatNear(1e-3F), on_host));
    }
  });
}

class ShardAndOwn final : public State {
 public:
  ShardAndOwn(const Job& job, TensorView part, TensorView own)
      : shard_{{int64_t{10} * job.size()}, int64_t{10} * job.rank()},
        part_(std::move(part)),
        own_(std::move(own)) {}

  absl::Status Save(StateWriter& writer) const override {
    writer.WriteShard("part", part_, shard_);
    writer.WritePerRank("own", own_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    reader.ReadShard("part", part_, shard_);
    reader.Read("own", own_);
    return absl::OkStatus();
  }

 private:
  Shard shard_;
  TensorView part_;
  TensorView own_;
};

TEST(GpuConformance, ACheckpointHoldsTheStateBeforeTheNextUpdate) {
  on_all_ranks([](Job& job, const Stream& stream) {
    const TempDirectory folder;
    const std::string run_dir = job.communicator().BroadcastString(folder.path()).value();
    const Stream other;
    const GpuVector weights(stream, Floats(50'000));
    const GpuVector local(other, Floats(14));
    Scaffold scaffold(job);
    scaffold.AddVariable("weights", weights.view());
    scaffold.AddState("local",
                      std::make_shared<ShardAndOwn>(job, local.view(0, 10), local.view(10, 4)));
    Saver saver(scaffold, {.run_dir = run_dir});
    for (int step = 1; step <= 3; ++step) {
      weights.Write(Ramp(50'000, step));
      local.Write(Ramp(14, step + job.rank()));
      if (step < 3) {
        ASSERT_OK(saver.Save(step));
      }
    }
    EXPECT_THAT(saver.Restore(), IsOkAndHolds(2));
    EXPECT_TRUE(weights.Read() == Ramp(50'000, 2));
    EXPECT_EQ(local.Read(), Ramp(14, 2 + job.rank()));
    ASSERT_OK(job.communicator().Barrier().Wait());
  });
}

template <typename T>
void CheckPartTree(Job& job, const Stream& stream, DType dtype, int parts) {
  std::deque<GpuVector<T>> arrays;
  const auto place = [&](const std::vector<T>& values) {
    return Memory::Of(arrays.emplace_back(stream, values, dtype).view());
  };
  PartTreeCheck<T>(parts, 151).Run(job, dtype, place, [&](const Memory&) {
    return arrays.front().Read();
  });
}

TEST(GpuConformance, TheMeanOfPartsIsThatOfTheirTree) {
  on_all_ranks([](Job& job, const Stream& stream) {
    for (const int more : {0, 1, 4, 9}) {
      CheckPartTree<float>(job, stream, kF32, job.size() + more);
    }
    CheckPartTree<BFloat16>(job, stream, kBF16, job.size() + 5);
  });
}

TEST(GpuConformance, AnExactNormOfSlicesHasTheBitsOfTheWholes) {
  on_all_ranks([](Job& job, const Stream& stream) {
    Floats values(5003);
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
    const GpuVector gradient(stream, values);
    const auto norm_of = [&](const Memory& memory, bool is_sharded) {
      const auto check =
          GradientCheck::Create(Kernels::Create(job, stream.place()).value(), job,
                                {.names = {"w"}, .is_sharded = is_sharded, .is_exact = true})
              .value();
      Step step(job, 1);
      ThrowIfFailed(check->Run(step, {{{0, memory}}}, GradientCheck::Known::kNothing));
      return check->copy().Await<GradientVerdict>().value().norm;
    };
    const Memory whole = Memory::Of(gradient.view());
    const double norm = norm_of(whole, false);
    EXPECT_NEAR(norm, std::sqrt(5003 / 2.0), 0.01);
    EXPECT_EQ(norm_of(whole.SliceOf(job.rank(), job.size()), true), norm);
  });
}

void WithStream(Job& job, const std::function<void(Job&, const Stream&)>& body) {
  if (!job.gpu()) ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
  const Stream stream;
  EXPECT_EQ(stream.place().device, job.gpu());
  body(job, stream);
}

}  // namespace
}  // namespace convoy::test

int main(int argc, char** argv) {
  using convoy::Job;
  using convoy::test::on_all_ranks;
  using convoy::test::WithStream;
  GTEST_FLAG_SET(brief, true);
  ::testing::InitGoogleMock(&argc, argv);
  if (argc == 2) {
    on_all_ranks = [&](const auto& body) {
      convoy::test::ExpectOnRanks(std::stoi(argv[1]), [&](Job& job) { WithStream(job, body); });
    };
    return RUN_ALL_TESTS();
  }
  return convoy::Main([](Job& job) {
    on_all_ranks = [&](const auto& body) { WithStream(job, body); };
    return RUN_ALL_TESTS() == 0 ? absl::OkStatus() : absl::InternalError("Tests failed.");
  });
}

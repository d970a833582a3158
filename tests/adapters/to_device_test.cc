// Pipelines that deliver their tensors on a device. libtorch's device "meta", whose tensors have no
// memory, stands in for a GPU, and is given streams and events that record how they are used.
#include "convoy/torch/to_device.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/data/datasets/tensor.h>
#include <torch/data/transforms/stack.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/monitored/coordinated_session.h"
#include "convoy/torch/dataset_pipeline.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

class RecordingDevice final : public c10::impl::DeviceGuardImplInterface {
 public:
  static constexpr c10::StreamId kCopyStream = 7;
  static c10::Stream StreamOf(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, at::kMeta, id);
  }
  // What the calling thread has done since the last call.
  static std::vector<std::string> TakeCalls() { return std::exchange(calls(), {}); }

  RecordingDevice() { Registered() = this; }
  ~RecordingDevice() override { Registered() = original_; }

  c10::DeviceType type() const override { return at::kMeta; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return at::kMeta; }
  c10::Device getDevice() const override { return at::kMeta; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }

  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return StreamOf(current());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*urgent*/) const override {
    return StreamOf(kCopyStream);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return StreamOf(std::exchange(current(), stream.id()));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    EXPECT_EQ(current(), stream.id()) << "The copies were queued on another stream.";
    calls().emplace_back("record an event");
    *event = new c10::StreamId(stream.id());
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<c10::StreamId*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    calls().push_back(
        absl::StrCat(stream.id(), " waits for ", *static_cast<c10::StreamId*>(event)));
  }
  void recordDataPtrOnStream(const c10::DataPtr& /*memory*/,
                             const c10::Stream& stream) const override {
    calls().push_back(absl::StrCat(stream.id(), " uses a tensor"));
  }

 private:
  static std::atomic<const DeviceGuardImplInterface*>& Registered() {
    return c10::impl::device_guard_impl_registry[static_cast<size_t>(at::kMeta)];
  }
  static c10::StreamId& current() {
    thread_local c10::StreamId stream = 0;
    return stream;
  }
  static std::vector<std::string>& calls() {
    thread_local std::vector<std::string> made;
    return made;
  }

  const DeviceGuardImplInterface* original_ = Registered();
};

// Runs one step, which takes a batch on stream 3, and returns that batch.
template <typename Batch>
Batch FirstBatchOf(Scaffold& scaffold, const Pipeline<Batch>& input) {
  const auto take = scaffold.AddTrainOp("take", [&](Step& step) {
    const c10::StreamGuard guard(RecordingDevice::StreamOf(3));
    return input.Next(step);
  });
  const auto session = CoordinatedSession::Create(scaffold).value();
  Batch batch = session->Run(take).value();
  ThrowIfFailed(session->Close());
  return batch;
}

template <typename Batch>
Batch Deliver(Job& job, c10::Device device, const Batch& batch) {
  Scaffold scaffold(job);
  const auto map = [batch](std::span<const Indices::Sample> /*samples*/) { return batch; };
  return FirstBatchOf(
      scaffold,
      AddPipeline(scaffold, Indices{1}, {.global_batch = 1}, ToDevice(device, map)).value());
}

TEST(ToDeviceTest, TheStepOnlyMakesItsStreamWaitAndTellsTheAllocator) {
  const RecordingDevice device;
  ExpectOnRanks(1, [](Job& job) {
    const auto [x, y] =
        Deliver(job, at::kMeta, std::pair(at::ones({1}).expand({2, 3}), at::ones({2}, at::kLong)));
    EXPECT_TRUE(x.is_meta() && y.is_meta());
    EXPECT_EQ(x.sizes().vec(), (Shape{2, 3}));
    EXPECT_TRUE(y.scalar_type() == at::kLong);
    EXPECT_THAT(RecordingDevice::TakeCalls(),
                ::testing::ElementsAre("3 waits for 7", "3 uses a tensor", "3 uses a tensor"));
  });
}

struct PartlyOnHost {
  auto Tensors() { return std::tie(tokens); }

  at::Tensor tokens;
  at::Tensor lengths;
};

struct NestedBatch {
  at::Tensor plain;
  at::Tensor undefined;
  std::optional<at::Tensor> maybe;
  std::map<std::string, std::vector<at::Tensor>> named;
  PartlyOnHost text;
  std::vector<std::string> paths;
  int count = 0;
};

TEST(ToDeviceTest, FindsTheTensorsInNestedTypesAndKeepsTheRest) {
  const RecordingDevice device;
  ExpectOnRanks(1, [](Job& job) {
    const at::Tensor t = at::ones({2});
    const NestedBatch batch =
        Deliver(job, at::kMeta, NestedBatch{t, {}, t, {{"a", {t, t}}}, {t, t}, {"b"}, 5});
    EXPECT_TRUE(batch.plain.is_meta());
    EXPECT_FALSE(batch.undefined.defined());
    EXPECT_TRUE(batch.maybe->is_meta());
    EXPECT_TRUE(batch.named.at("a").at(1).is_meta());
    EXPECT_TRUE(batch.text.tokens.is_meta());
    EXPECT_TRUE(batch.text.lengths.is_cpu());
    EXPECT_THAT(batch.paths, ::testing::ElementsAre("b"));
    EXPECT_EQ(batch.count, 5);
  });
}

TEST(ToDeviceTest, TheCpuGetsTheMapsOwnTensors) {
  const RecordingDevice device;
  ExpectOnRanks(1, [](Job& job) {
    const at::Tensor made = at::ones({2});
    EXPECT_TRUE(Deliver(job, at::kCPU, made).is_same(made));
    EXPECT_THAT(RecordingDevice::TakeCalls(), ::testing::IsEmpty());
  });
}

TEST(ToDeviceTest, ADataSetsExamplesArriveOnTheDevice) {
  const RecordingDevice device;
  ExpectOnRanks(1, [](Job& job) {
    using torch::data::TensorExample;
    auto rows = torch::data::datasets::TensorDataset(at::ones({5, 3}))
                    .map(torch::data::transforms::Stack<TensorExample>());
    Scaffold scaffold(job);
    const TensorExample batch = FirstBatchOf(
        scaffold, AddDatasetPipeline(scaffold, rows, {.global_batch = 2}, at::kMeta).value());
    EXPECT_TRUE(batch.data.is_meta());
    EXPECT_EQ(batch.data.sizes().vec(), (Shape{2, 3}));
  });
  ExpectOnRanks(1, [](Job& job) {
    const auto example =
        Deliver(job, at::kMeta, torch::data::Example<>(at::ones({1}), at::ones({1})));
    EXPECT_TRUE(example.data.is_meta() && example.target.is_meta());
  });
}

}  // namespace
}  // namespace convoy::test

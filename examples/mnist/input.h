// The two ways to feed a model: a Sampler over data in memory, and a pipeline over files.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "absl/strings/str_cat.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/to_device.h"
#include "examples/mnist/dataset.h"
#include "examples/mnist/flags.h"
#include "examples/mnist/records.h"

namespace mnist {

// Batches for training and for testing, both on the device.
struct Input {
  std::function<Batch(convoy::Step&)> next_batch;  // The current part's share of the step's batch.
  int64_t steps_per_epoch = 0;
  int64_t test_size = 0;
  std::function<Batch(std::span<const int64_t>)> test_batch;
};

inline Batch MoveTo(torch::Device device, const Batch& batch) {
  return {batch.first.to(device, /*non_blocking=*/true),
          batch.second.to(device, /*non_blocking=*/true)};
}

inline Input AddIdxInput(convoy::Scaffold& scaffold, const Flags& flags, torch::Device device) {
  const auto train = std::make_shared<Dataset>(ReadSplit(flags.data, "train").value());
  const auto test = std::make_shared<Dataset>(ReadSplit(flags.data, "t10k").value());
  const convoy::SamplerOptions order{
      .size = train->size(), .global_batch = flags.batch, .seed = flags.seed};
  auto sampler = convoy::Sampler::Create(scaffold, order).value();
  convoy::AddDataFingerprint(scaffold, "images", train->fingerprint());
  const auto gather = [=](convoy::Step& step) mutable {
    return MoveTo(device, train->Gather(sampler.Batch(step)));
  };
  return {.next_batch = gather,
          .steps_per_epoch = sampler.steps_per_epoch(),
          .test_size = test->size(),
          .test_batch = [=](std::span<const int64_t> indices) {
            return MoveTo(device, test->Gather(indices));
          }};
}

inline Input AddRecordInput(convoy::Scaffold& scaffold, const Flags& flags,
                            const RecordPaths& paths, torch::Device device) {
  const auto decode = [](std::span<const convoy::Record> records) {
    return Dataset(Decode(records)).All();
  };
  const convoy::PipelineOptions options{
      .global_batch = flags.batch, .seed = flags.seed, .threads = 1};
  // The pipeline's thread also copies each batch to the GPU, while earlier steps compute.
  const auto map = convoy::ToDevice(device, decode);
  const auto pipeline =
      convoy::AddPipeline(scaffold, convoy::RecordFiles{paths.train}, options, map).value();

  // The pipeline itself does not need the number of records. Count them only to convert --epochs
  // into a last step, which also lets the run show its progress.
  const int64_t size =
      flags.steps ? flags.batch : convoy::RecordSet::Open(paths.train).value().size();
  if (size < flags.batch) {
    convoy::ThrowIfFailed(absl::InvalidArgumentError(absl::StrCat(
        "A global batch of ", flags.batch, " does not fit a data set of ", size, " samples.")));
  }
  const auto test =
      std::make_shared<convoy::RecordSet>(convoy::RecordSet::Open(paths.test).value());
  if (test->size() == 0) {
    convoy::ThrowIfFailed(absl::InvalidArgumentError(
        absl::StrCat(paths.test.front(), " has no records to test on. Get the file again.")));
  }
  return {.next_batch = [=](convoy::Step& step) { return pipeline.Next(step).value(); },
          .steps_per_epoch = size / flags.batch,
          .test_size = test->size(),
          .test_batch =
              [=](std::span<const int64_t> indices) {
                return MoveTo(device, decode(test->Read(indices).value()));
              }};
}

// Chooses the input by the files in the data folder, and throws on errors. IDX files take
// precedence, so that writing records beside them does not change an existing run.
inline Input AddInput(convoy::Scaffold& scaffold, const Flags& flags, torch::Device device) {
  const RecordPaths paths = FindRecords(flags.data);
  if (HasIdxFiles(flags.data) || paths.train.empty()) return AddIdxInput(scaffold, flags, device);
  if (paths.test.empty()) {
    convoy::ThrowIfFailed(absl::NotFoundError(
        absl::StrCat(flags.data.string(), " has TFRecord files to train on, but none to test on. ",
                     "Add one with t10k or test in its name.")));
  }
  return AddRecordInput(scaffold, flags, paths, device);
}

}  // namespace mnist

// Turns WebDataset samples into batches of square images and their labels.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "convoy/input/webdataset.h"

namespace images {

struct BatchOptions {
  int side = 0;         // The width and height of the images in a batch.
  int64_t classes = 0;  // Labels must be below it.
  // Whether each image gets a random view from its sample's seed, or else the center view.
  bool augment = false;
  std::string image_extensions = "jpg;jpeg;png";
  std::string label_extension = "cls";
};

struct Batch {
  std::vector<uint8_t> pixels;  // Of the shape [samples, side, side, 3].
  std::vector<int64_t> labels;
};

// Decodes the sample, and appends it to the batch. An error names the shard and the sample.
absl::Status AddToBatch(const convoy::WebSample& sample, const BatchOptions& options, Batch& batch);

// The map function of a pipeline.
absl::StatusOr<Batch> MakeBatch(std::span<const convoy::WebSample> samples,
                                const BatchOptions& options);

}  // namespace images

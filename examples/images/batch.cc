#include "examples/images/batch.h"

#include "absl/strings/str_cat.h"
#include "examples/images/decode.h"
#include "examples/images/transforms.h"

namespace images {
namespace {

size_t BytesOfAnImage(const BatchOptions& options) {
  return size_t{kChannels} * options.side * options.side;
}

}  // namespace

absl::Status AddToBatch(const convoy::WebSample& sample, const BatchOptions& options,
                        Batch& batch) {
  const absl::StatusOr<int64_t> label = sample.Int64(options.label_extension);
  if (!label.ok()) return label.status();
  if (*label < 0 || *label >= options.classes) {
    return absl::InvalidArgumentError(absl::StrCat(sample.Where(), " has the label ", *label,
                                                   ", but labels go from 0 to ",
                                                   options.classes - 1, ". Check --classes."));
  }
  const absl::StatusOr<absl::string_view> file = sample.Bytes(options.image_extensions);
  if (!file.ok()) return file.status();

  View view;
  const absl::StatusOr<Image> image = Decode(*file, [&](int width, int height) {
    view = options.augment ? RandomView(width, height, sample.seed) : CenterView(width, height);
    return view.box;
  });
  if (!image.ok()) {
    return {image.status().code(), absl::StrCat(sample.Where(), ": ", image.status().message(),
                                                " Write the shard again without it.")};
  }
  batch.pixels.resize(batch.pixels.size() + BytesOfAnImage(options));
  Resize(*image, options.side, view.is_flipped,
         std::span(batch.pixels).last(BytesOfAnImage(options)));
  batch.labels.push_back(*label);
  return absl::OkStatus();
}

absl::StatusOr<Batch> MakeBatch(std::span<const convoy::WebSample> samples,
                                const BatchOptions& options) {
  Batch batch;
  batch.pixels.reserve(samples.size() * BytesOfAnImage(options));
  for (const convoy::WebSample& sample : samples) {
    if (absl::Status added = AddToBatch(sample, options, batch); !added.ok()) return added;
  }
  return batch;
}

}  // namespace images

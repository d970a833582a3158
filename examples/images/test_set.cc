#include "examples/images/test_set.h"

#include <utility>

namespace images {

TestSet::TestSet(const convoy::WebDataset& data, BatchOptions options)
    : reader_(convoy::WebDatasetReader::Open(data).value()), options_(std::move(options)) {
  absl::Status status;
  while ((status = reader_.Next().status()).ok()) ++size_;
  if (!convoy::IsEndOfInput(status)) convoy::ThrowIfFailed(status);
  if (size_ == 0) {
    convoy::ThrowIfFailed(absl::InvalidArgumentError("The shards of --test-data hold no samples."));
  }
  reader_.Rewind();
}

Batch TestSet::Read(std::span<const int64_t> indices) {
  Batch batch;
  for (const int64_t index : indices) {
    if (index < next_) {
      reader_.Rewind();
      next_ = 0;
    }
    for (; next_ < index; ++next_) convoy::ThrowIfFailed(reader_.Next().status());
    convoy::ThrowIfFailed(AddToBatch(reader_.Next().value(), options_, batch));
    ++next_;
  }
  return batch;
}

}  // namespace images

// The held-out images. An evaluation asks for samples by index, and shards can be read only in
// order, so this class counts the samples once and then skips forward to those that are asked for.
#pragma once

#include <cstdint>
#include <span>

#include "convoy/input/webdataset.h"
#include "examples/images/batch.h"

namespace images {

// Both methods throw on errors, as `.value()` does.
class TestSet {
 public:
  TestSet(const convoy::WebDataset& data, BatchOptions options);

  int64_t size() const { return size_; }
  // It is fast only for ascending indices, since going back starts again at the first shard.
  Batch Read(std::span<const int64_t> indices);

 private:
  convoy::WebDatasetReader reader_;
  BatchOptions options_;
  int64_t size_ = 0;
  int64_t next_ = 0;  // The index of the sample that the reader returns next.
};

}  // namespace images

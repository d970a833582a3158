// Streams and memory for tests, on the real libraries or the stand-in. These throw their errors.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <vector>

#include "convoy/core/tensor.h"

namespace convoy::test {

inline void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

// On the current device.
class Stream {
 public:
  Stream() {
    Check(cudaGetDevice(&place_.device));
    Check(cudaStreamCreateWithFlags(&place_.stream, cudaStreamNonBlocking));
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { cudaStreamDestroy(place_.stream); }

  const OnGpu& place() const { return place_; }
  cudaStream_t get() const { return place_.stream; }

 private:
  OnGpu place_;
};

template <typename T>
class GpuVector {
 public:
  GpuVector(const Stream& stream, const std::vector<T>& values, DType dtype = DTypeOf<T>())
      : place_(stream.place()), size_(values.size()), dtype_(dtype) {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, bytes() + 1));
    memory_ = {static_cast<T*>(memory), cudaFree};
    Write(values);
  }

  T* data() const { return memory_.get(); }
  size_t bytes() const { return size_ * sizeof(T); }

  TensorView view(size_t first, size_t count) const {
    const auto elements = static_cast<int64_t>(count * sizeof(T) * 8 / DTypeBits(dtype_));
    return {data() + first, {dtype_, {elements}}, place_};
  }
  TensorView view() const { return view(0, size_); }

  // Only queues the copy.
  void Write(const std::vector<T>& values) const {
    Check(cudaMemcpyAsync(data(), values.data(), bytes(), cudaMemcpyDefault, place_.stream));
  }

  std::vector<T> Read() const {
    std::vector<T> values(size_);
    Check(cudaMemcpyAsync(values.data(), data(), bytes(), cudaMemcpyDefault, place_.stream));
    Check(cudaStreamSynchronize(place_.stream));
    return values;
  }

 private:
  OnGpu place_;
  size_t size_;
  DType dtype_;
  std::shared_ptr<T> memory_;
};

}  // namespace convoy::test

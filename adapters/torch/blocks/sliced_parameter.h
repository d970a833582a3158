// A parameter of a sharded block, of which this rank keeps only its slice.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "convoy/session_manager/state.h"
#include "convoy/torch/block_options.h"

namespace convoy {

class BlockTraffic;

// The program's tensor keeps its identity and shape, but its storage has memory only while a call
// of a block holds the parameter. It and its views carry kGateKey, so that absent_parameters.h sees
// every op on them. Only Of is thread-safe.
class SlicedParameter {
 public:
  // Keeps this rank's slice of `parameter`, and frees the rest.
  static std::shared_ptr<SlicedParameter> Create(std::shared_ptr<BlockTraffic> traffic,
                                                 const at::Tensor& parameter, std::string name,
                                                 const BlockOptions& options);
  // Returns the parameter that `tensor` is, or is a view of. Returns null if there is none.
  static std::shared_ptr<SlicedParameter> Of(const at::Tensor& tensor);
  ~SlicedParameter();

  BlockTraffic& traffic() const { return *traffic_; }
  const std::shared_ptr<BlockTraffic>& shared_traffic() const { return traffic_; }
  const at::Tensor& parameter() const { return parameter_; }
  // This rank's elements, in row-major order. It requires no gradient, and keeps its identity.
  const at::Tensor& slice() const { return slice_; }
  Shard shard() const;

  // Refuses another parameter that shares this one's memory, or did until this one was sliced. It
  // would go its own way from then on.
  absl::Status CheckApartFrom(const at::Tensor& other, const std::string& other_name) const;

  // Moves the slice, or changes its dtype.
  void Convert(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype);
  // Gives the parameter the dtype of BlockOptions::dtype from now on, if there is one.
  void UseComputeDType();

  // While there is a holder, `gathered` is the parameter's memory. Hold throws if the program has
  // replaced that.
  void Hold();
  void Release();
  void ReleaseAll();
  bool is_held() const { return holders_ > 0; }

  size_t id = 0;  // Its number in the BlockTraffic, which is the same on every rank.
  std::string name;
  bool replicates_on_host = false;
  at::Tensor gathered;      // All elements, if they are here or on their way.
  at::Tensor host_slice;    // This rank's slice among its host's ranks, while that is up to date.
  int64_t calls_to_go = 0;  // The calls that the current backward pass has yet to leave.

 private:
  SlicedParameter() = default;
  void Empty(c10::ScalarType dtype);

  std::shared_ptr<BlockTraffic> traffic_;
  at::Tensor parameter_;
  at::Tensor slice_;
  c10::Storage storage_;
  // The storage that the parameter had before it was sliced, and the range of its bytes there.
  c10::weak_intrusive_ptr<c10::StorageImpl> former_storage_{c10::intrusive_ptr<c10::StorageImpl>()};
  std::pair<size_t, size_t> former_bytes_;
  std::optional<c10::ScalarType> compute_dtype_;
  bool uses_compute_dtype_ = false;
  int holders_ = 0;
  std::weak_ptr<SlicedParameter> self_;
};

// Lets the current stream use a tensor that was allocated and filled on the stream of `origin`. It
// waits for that stream, and keeps libtorch from reusing the memory there too early. It does
// nothing on the CPU, or if the two are the same.
void TakeOverFromStream(const std::optional<OnGpu>& origin, const at::Tensor& tensor);

}  // namespace convoy

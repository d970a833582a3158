// Trains a model that was written in PyTorch and compiled by Python's `convoy.export`. No Python
// runs. It needs libtorch 2.10 or later: with an older one, Load returns an error that says so.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convoy/torch/data_parallel.h"

namespace convoy {

// A compiled model with its weights. The weights are ordinary tensors, so give parameters() to an
// optimizer, and then the model and the optimizer to DataParallel::Create.
//
// Each rank loads the file itself, and no method involves another rank. Copies of this object are
// cheap, and share one model. Use them on one thread at a time.
class ExportedModel {
 public:
  // One of the tensors of a batch.
  struct Input {
    std::string name;
    at::ScalarType dtype = at::kFloat;
    // The shape of one sample. A batch has one more dimension in front.
    std::vector<int64_t> shape;
    // If the values choose a row of an embedding or a class, they must be from 0 to `limit` - 1.
    std::optional<int64_t> limit;
    // A value that is allowed besides those, because the loss ignores it, such as -100.
    std::optional<int64_t> ignored;
  };

  // What the model has computed for one batch.
  struct Outputs {
    // The mean loss, as a scalar. It is 0 if `samples` is.
    at::Tensor loss;
    // How many tokens the loss is the mean of, or else how many rows the batch has.
    double samples = 0;
    // The model's other scalar outputs. They are 0 if `samples` is.
    NamedTensors extras;
  };

  // Loads a file that `convoy.export` has written, with its initial weights. It refuses a file that
  // is damaged, or was compiled for another kind of device, for instructions that this processor
  // lacks, or with another version of PyTorch.
  //
  // The file holds machine code, which this runs. Trust it as you would trust a program.
  static absl::StatusOr<ExportedModel> Load(const std::filesystem::path& path,
                                            c10::Device device = c10::kCPU);
  // Returns the kind of device that the file was compiled for. It runs none of the file's code.
  static absl::StatusOr<c10::DeviceType> DeviceTypeOf(const std::filesystem::path& path);

  // The parameters and buffers, under their names in PyTorch's state_dict. A tied parameter appears
  // under each of its names, and a frozen one does not require a gradient.
  const ModelTensors& tensors() const;
  // The parameters that are not frozen, each once, for an optimizer.
  std::vector<at::Tensor> parameters() const;

  // The tensors that a batch consists of, in the order in which the methods below take them.
  const std::vector<Input>& inputs() const;
  // The fewest rows that Forward takes, apart from none. It is 1 unless the model needs more, as
  // batch norm over a vector does.
  int64_t min_rows() const;
  // The most rows that both Forward and Evaluate take, if the compiled code has a limit. It has one
  // if the model treats larger batches than its example in another way.
  std::optional<int64_t> max_rows() const;

  // Fails unless `batch` has the dtypes, shapes and values that inputs() describes, with the same
  // number of rows in each tensor. The tensors may be a whole data set. Values on a GPU are not
  // checked.
  absl::Status CheckInputs(const std::vector<at::Tensor>& batch) const;

  // Runs the model in training mode, and updates its buffers. It calls Step::set_samples, and logs
  // the extra outputs to the step. The batch is copied to the model's device, and may have no rows.
  // Dropout draws from libtorch's default generator. It throws its errors.
  //
  // The gradients are computed in this call too. They reach the parameters when you call
  // `backward()` or DataParallel::Accumulate, once, on the loss or on a scalar computed from it.
  Outputs Forward(Step& step, const std::vector<at::Tensor>& batch) const;
  // Does the same outside a step.
  Outputs Forward(const std::vector<at::Tensor>& batch) const;

  // Runs the model in evaluation mode, which computes no gradients and changes nothing. If the
  // model cannot take a single row, this runs it on two copies, which count as one. It throws its
  // errors.
  Outputs Evaluate(const std::vector<at::Tensor>& batch) const;

  // The text of the model's `config.json` if it came from Hugging Face's transformers, or else "".
  const std::string& config() const;

 private:
  struct Parts;
  explicit ExportedModel(std::shared_ptr<Parts> parts);

  std::shared_ptr<Parts> parts_;
};

}  // namespace convoy

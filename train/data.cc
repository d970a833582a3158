#include "train/data.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"

namespace convoy::train {
namespace {

class ValueCheck final : public StepListener {
 public:
  ValueCheck(Job& job, Data data) : job_(job), data_(std::move(data)) {}

  void SessionBegins(int64_t step) override {
    if (step == 0) CheckOwnRows(*data_.training);
    if (data_.held_out) CheckOwnRows(*data_.held_out);
    // No rank goes on to save or to train before all have found their rows good.
    ThrowIfFailed(job_.communicator().Barrier("check of the data").Wait());
  }

 private:
  void CheckOwnRows(const SampleFile& file) const {
    const int64_t end = file.rows() * (job_.rank() + 1) / job_.size();
    for (int64_t row = file.rows() * job_.rank() / job_.size(); row < end; ++row) {
      ThrowIfFailed(file.CheckValues(row));
      job_.Progress();
    }
  }

  Job& job_;
  const Data data_;
};

absl::StatusOr<std::shared_ptr<const SampleFile>> AddFile(Scaffold& scaffold,
                                                          const std::string& name,
                                                          const std::filesystem::path& path,
                                                          const std::vector<ModelInput>& inputs) {
  CONVOY_ASSIGN_OR_RETURN(SampleFile file, SampleFile::Open(path, inputs));
  if (!file.unused().empty() && scaffold.job().is_chief()) {
    scaffold.job().log().Warning(absl::StrFormat(
        "The model has no input for these tensors of %s, so they are ignored: '%s'. To use one, "
        "export the model with it among the example inputs.",
        path.string(), Printable(absl::StrJoin(file.unused(), "', '"))));
  }
  AddDataFingerprint(scaffold, name, file.fingerprint());
  return std::make_shared<const SampleFile>(std::move(file));
}

}  // namespace

absl::StatusOr<Data> AddData(Scaffold& scaffold, const Flags& flags,
                             const std::vector<ModelInput>& inputs) {
  CONVOY_ASSIGN_OR_RETURN(const auto training, AddFile(scaffold, "data", flags.data, inputs));
  if (training->rows() < flags.batch) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s has %s, which do not fill a batch of %d. Lower --batch.",
                        flags.data.string(), Counted(training->rows(), "row"), flags.batch));
  }
  std::shared_ptr<const SampleFile> held_out;
  if (!flags.eval_data.empty()) {
    CONVOY_ASSIGN_OR_RETURN(held_out, AddFile(scaffold, "eval_data", flags.eval_data, inputs));
  }
  const SamplerOptions order{.size = training->rows(),
                             .global_batch = flags.batch,
                             .seed = flags.seed,
                             .shuffle = flags.shuffle};
  CONVOY_ASSIGN_OR_RETURN(const Sampler sampler, Sampler::Create(scaffold, order));
  Data data{.training = training, .held_out = held_out, .sampler = sampler};
  scaffold.AddStepListener(std::make_shared<ValueCheck>(scaffold.job(), data));
  return data;
}

}  // namespace convoy::train

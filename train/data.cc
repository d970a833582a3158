#include "train/data.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "convoy/input/sampler.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"
#include "program/internal/token_data.h"
#include "train/sample_file.h"
#include "train/token_inputs.h"

namespace convoy::train {
namespace {

using SharedFile = std::shared_ptr<const SampleFile>;

class ValueCheck final : public StepListener {
 public:
  ValueCheck(Job& job, SharedFile training, SharedFile held_out)
      : job_(job), training_(std::move(training)), held_out_(std::move(held_out)) {}

  void SessionBegins(int64_t step) override {
    if (step == 0) CheckOwnRows(*training_);
    if (held_out_) CheckOwnRows(*held_out_);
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
  const SharedFile training_;
  const SharedFile held_out_;  // Null without --eval-data.
};

absl::StatusOr<SharedFile> AddFile(Scaffold& scaffold, const std::string& name,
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

Rows RowsOfFile(const SharedFile& file, std::vector<int64_t> rows) {
  const int64_t size = std::ssize(rows);
  auto copy = [file, rows = std::move(rows)](int64_t first, std::span<const TensorView> batch) {
    return file->Gather(std::span(rows).subspan(first, batch.front().spec().shape.front()), batch);
  };
  return {.size = size, .copy = std::move(copy)};
}

absl::StatusOr<Data> AddSampleFiles(Scaffold& scaffold, const Flags& flags,
                                    const std::vector<ModelInput>& inputs) {
  CONVOY_RETURN_IF_ERROR(program::CheckWithoutTokens(scaffold.job(), flags, flags.tokens));
  if (flags.labels != Labels::kAuto) {
    return absl::InvalidArgumentError(
        "--labels has no effect on a safetensors file. Leave it out.");
  }
  CONVOY_ASSIGN_OR_RETURN(const auto training, AddFile(scaffold, "data", flags.data, inputs));
  if (training->rows() < flags.batch) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s has %s, which do not fill a batch of %d. Lower --batch.",
                        flags.data.string(), Counted(training->rows(), "row"), flags.batch));
  }
  SharedFile held_out;
  if (flags.has_eval_data()) {
    CONVOY_ASSIGN_OR_RETURN(held_out,
                            AddFile(scaffold, "eval_data", flags.tokens.eval_data.back(), inputs));
    // The check of --best-metric scores this row before the session has checked them all.
    if (flags.best_metric != "loss") CONVOY_RETURN_IF_ERROR(held_out->CheckValues(0));
  }
  const SamplerOptions order{.size = training->rows(),
                             .global_batch = flags.batch,
                             .seed = flags.seed,
                             .shuffle = flags.shuffle};
  CONVOY_ASSIGN_OR_RETURN(Sampler sampler, Sampler::Create(scaffold, order));
  scaffold.AddStepListener(std::make_shared<ValueCheck>(scaffold.job(), training, held_out));

  auto next = [=](Step& step) mutable {
    const std::span<const int64_t> rows = sampler.Batch(step);
    return RowsOfFile(training, {rows.begin(), rows.end()});
  };
  const int64_t stride = held_out ? 1 : training->rows() / flags.batch;
  const auto scored = [=](std::span<const int64_t> indices) {
    std::vector<int64_t> rows(indices.begin(), indices.end());
    for (int64_t& row : rows) row *= stride;
    return RowsOfFile(held_out ? held_out : training, std::move(rows));
  };
  return Data{.steps_per_epoch = sampler.steps_per_epoch(),
              .next = std::move(next),
              .scored_rows = held_out ? held_out->rows() : flags.batch,
              .scored = scored};
}

absl::StatusOr<Data> AddTokenFiles(Scaffold& scaffold, const Flags& flags,
                                   const std::vector<ModelInput>& inputs, const Scorer& score) {
  CONVOY_ASSIGN_OR_RETURN(const TokenInputs model, TokenInputs::Match(inputs, flags.labels, score));
  const program::TokenNeeds needs{
      .context = model.context(), .vocabulary = model.vocabulary(), .sampled = flags.batch};
  CONVOY_ASSIGN_OR_RETURN(auto data, program::TokenData::Open(flags, flags.tokens, needs));
  CONVOY_RETURN_IF_ERROR(data.AddTo(scaffold, flags.shuffle));
  if (flags.labels == Labels::kAuto && model.labels() && scaffold.job().is_chief()) {
    scaffold.job().log().Info(
        model.labels() == Labels::kSame
            ? "The model shifts its labels itself, so they are the same tokens as its inputs."
            : "The model does not shift its labels, so they are the tokens after its inputs.");
  }
  return Data{
      .steps_per_epoch = data.steps_per_epoch(),
      .next = [=](Step& step) { return model.RowsOf(data.Next(step)); },
      .scored_rows = data.scored_size(),
      .scored = [=](std::span<const int64_t> rows) { return model.RowsOf(data.Scored(rows)); }};
}

}  // namespace

absl::StatusOr<Data> AddData(Scaffold& scaffold, const Flags& flags,
                             const std::vector<ModelInput>& inputs, const Scorer& score) {
  return program::IsSafetensors(flags.data) ? AddSampleFiles(scaffold, flags, inputs)
                                            : AddTokenFiles(scaffold, flags, inputs, score);
}

}  // namespace convoy::train

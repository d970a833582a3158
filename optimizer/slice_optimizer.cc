#include "optimizer/internal/slice_optimizer.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/gpu_copies.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

std::string StepsName(const std::string& parameter) { return "state/" + parameter + "/step"; }

size_t PaddedToLine(size_t bytes) {
  constexpr size_t kLine = 64;
  return (bytes + kLine - 1) / kLine * kLine;
}

}  // namespace

SliceOptimizer::SliceOptimizer(Job& job, size_t parameters, bool is_adam,
                               std::shared_ptr<Kernels> kernels,
                               std::shared_ptr<const GradientCheck> check)
    : job_(job),
      is_adam_(is_adam),
      kernels_(std::move(kernels)),
      update_(kernels_, std::move(check), parameters, [this](size_t index) { TakeBack(index); }) {}

absl::StatusOr<std::shared_ptr<SliceOptimizer>> SliceOptimizer::Create(
    Job& job, const std::vector<Parameter>& parameters, const UpdateRule& kind,
    std::shared_ptr<Kernels> kernels, std::shared_ptr<const GradientCheck> check) {
  std::shared_ptr<SliceOptimizer> slices(new SliceOptimizer(
      job, parameters.size(), std::holds_alternative<AdamRule>(kind), kernels, std::move(check)));
  slices->entries_.reserve(parameters.size());
  std::vector<std::pair<Moment*, size_t>> offsets;
  size_t bytes = 0;
  for (const auto& [name, spec, rule] : parameters) {
    Entry& entry = slices->entries_.emplace_back(
        Entry{.name = name,
              .spec = spec,
              .slice = RankSlice::Of(spec.elements(), job.rank(), job.size())});
    if (!rule || entry.slice.count == 0) continue;
    for (Moment& moment : std::span(entry.moments).first(CountMoments(*rule))) {
      offsets.emplace_back(&moment, bytes);
      bytes += PaddedToLine(entry.moment_bytes());
    }
  }
  if (bytes == 0) return slices;
  CONVOY_ASSIGN_OR_RETURN(const auto flat, kernels->Allocate(bytes));
  for (const auto& [moment, offset] : offsets) moment->memory = {flat, flat.get() + offset};
  return slices;
}

absl::Status SliceOptimizer::Begin(bool unscales) {
  CONVOY_RETURN_IF_ERROR(job_.AwaitLentTensors(kernels_->place()));
  return update_.Begin(unscales);
}

absl::Status SliceOptimizer::Add(const UpdateRule& rule, FusedUpdate::Target target) {
  Entry& entry = entries_.at(target.index);
  const DType dtype = target.master != nullptr ? DType::kF32 : target.weights.dtype;
  // The master of an empty slice has no address, so only the other ranks can check the type.
  const bool has_type = entry.slice.count == 0 || dtype == entry.spec.dtype;
  if (!has_type || target.weights.elements() != entry.slice.count ||
      target.weights.gpu.has_value() != kernels_->place().has_value()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Parameter '", entry.name, "' has moved, or is no longer ", entry.spec.ToString(),
        ". Convert the model before its optimizer is sharded."));
  }
  for (size_t i = 0; i < CountMoments(rule); ++i) {
    Moment& moment = entry.moments.at(i);
    if (!std::exchange(moment.has_values, true) && entry.slice.count > 0) {
      CONVOY_RETURN_IF_ERROR(Allocate(entry, moment));
      CONVOY_RETURN_IF_ERROR(kernels_->Zero({moment.memory.get(), entry.moment_bytes()}));
    }
    target.moments.at(i) = moment.memory.get();
  }
  if (CountMoments(rule) > 0) target.number = ++entry.steps;
  update_.Add(rule, target);
  return absl::OkStatus();
}

void SliceOptimizer::TakeBack(size_t index) {
  Entry& entry = entries_.at(index);
  if (--entry.steps > 0) return;
  for (Moment& moment : entry.moments) moment.has_values = false;
}

absl::Status SliceOptimizer::Save(StateWriter& writer) const {
  CONVOY_RETURN_IF_ERROR(update_.Settle());
  for (const Entry& entry : entries_) {
    if (is_adam_ && entry.steps > 0) writer.Write(StepsName(entry.name), entry.steps);
    for (size_t i = 0; i < entry.moments.size(); ++i) {
      if (!entry.moments[i].has_values) continue;
      writer.WriteShard(NameOf(entry, i), ViewOf(entry, entry.moments[i]), entry.shard(),
                        {.lend = true});
    }
  }
  return absl::OkStatus();
}

absl::Status SliceOptimizer::Restore(StateReader& reader) {
  update_.Forget();
  for (Entry& entry : entries_) {
    for (size_t i = 0; i < (is_adam_ ? entry.moments.size() : 1); ++i) {
      CONVOY_RETURN_IF_ERROR(RestoreMoment(reader, entry, i));
    }
    // For SGD it matters only whether there has been an update.
    entry.steps = entry.moments.front().has_values ? 1 : 0;
    if (const std::string name = StepsName(entry.name); is_adam_ && reader.Find(name)) {
      reader.Read(name, entry.steps);
    }
  }
  return absl::OkStatus();
}

absl::Status SliceOptimizer::RestoreMoment(StateReader& reader, Entry& entry, size_t moment) const {
  const std::string name = NameOf(entry, moment);
  const std::optional<TensorSpec> saved = reader.Find(name);
  entry.moments.at(moment).has_values = saved.has_value();
  if (!saved) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(Allocate(entry, entry.moments.at(moment)));
  const TensorView view = ViewOf(entry, entry.moments.at(moment));
  if (saved->dtype != entry.spec.dtype || saved->dtype == entry.moment_type()) {
    reader.ReadShard(name, view, entry.shard());
    return absl::OkStatus();
  }

  // Some checkpoints hold the moments of 16-bit weights in 16 bits.
  std::vector<uint16_t> narrow(entry.slice.count);
  reader.ReadShard(name, {narrow.data(), {saved->dtype, view.spec().shape}}, entry.shard());
  std::vector<float> wide;
  wide.reserve(narrow.size());
  for (const uint16_t bits : narrow) {
    wide.push_back(saved->dtype == DType::kF16 ? ToFloat(Float16{bits}) : ToFloat(BFloat16{bits}));
  }
  return CopyFromHost(job_.communicator(), std::as_bytes(std::span(wide)).data(), view);
}

absl::Status SliceOptimizer::Allocate(const Entry& entry, Moment& moment) const {
  if (moment.memory || entry.slice.count == 0) return absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(moment.memory, kernels_->Allocate(entry.moment_bytes()));
  return absl::OkStatus();
}

TensorView SliceOptimizer::ViewOf(const Entry& entry, const Moment& moment) const {
  return {moment.memory.get(),
          {entry.moment_type(), {static_cast<int64_t>(entry.slice.count)}},
          moment.memory ? kernels_->place() : std::nullopt};
}

std::string SliceOptimizer::NameOf(const Entry& entry, size_t moment) const {
  constexpr std::array kAdamNames = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  return absl::StrCat("state/", entry.name, "/",
                      is_adam_ ? kAdamNames.at(moment) : "momentum_buffer");
}

}  // namespace convoy

#include "input/position.h"

#include "input/resume_warnings.h"

namespace convoy {

void Position::Save(StateWriter& writer) const {
  writer.Write("seed", setting.seed);
  writer.Write("global_batch", setting.global_batch);
  writer.Write("own_streams", setting.own_streams);
  writer.Write("epoch", statistics.epoch);
  writer.Write("unused_samples", statistics.unused_samples);
  const bool in_mid_epoch = !bookmark.empty();
  writer.Write("in_mid_epoch", in_mid_epoch);
  const auto write_for_stream = [&](absl::string_view name, const ConstTensorView& tensor) {
    setting.own_streams > 0 ? writer.WritePerRank(name, tensor) : writer.Write(name, tensor);
  };
  write_for_stream("fingerprint", setting.fingerprint);
  write_for_stream("damaged_records", statistics.damaged_records);
  write_for_stream("bookmark", bookmark);
}

absl::StatusOr<std::vector<Position::Warning>> Position::Restore(StateReader& reader,
                                                                 const Setting& now) {
  *this = {.setting = now};
  Setting saved = now;
  bool in_mid_epoch = false;  // A rank that has joined since finds no bookmark to tell by.
  reader.Read("seed", saved.seed);
  reader.Read("global_batch", saved.global_batch);
  reader.Read("own_streams", saved.own_streams);
  reader.Read("epoch", statistics.epoch);
  reader.Read("unused_samples", statistics.unused_samples);
  reader.Read("in_mid_epoch", in_mid_epoch);
  if (const std::optional<TensorSpec> spec = reader.Find("bookmark")) {
    bookmark.resize(spec->elements());
    reader.Read("bookmark", bookmark);
    reader.Read("fingerprint", saved.fingerprint);
    reader.Read("damaged_records", statistics.damaged_records);
  }
  if (statistics.epoch < 0) return BadBookmark();

  std::vector<Warning> warnings;
  setting.seed = saved.seed;
  if (saved.seed != now.seed) warnings.push_back({KeepsItsSeed(saved.seed, now.seed)});
  if (saved.global_batch != now.global_batch) {
    warnings.push_back({HasAnotherBatch(saved.global_batch, now.global_batch)});
  }
  const bool has_other_streams = saved.own_streams != now.own_streams;
  if (!has_other_streams && saved.fingerprint == now.fingerprint) return warnings;
  bookmark.clear();
  if (!in_mid_epoch) return warnings;
  // The other ranks may have no reason to leave the epoch.
  const bool is_alone = !has_other_streams && now.own_streams > 0;
  if (!is_alone) ++statistics.epoch;
  const char* change =
      has_other_streams ? "another number of streams" : "other data, or another way to shuffle it";
  const char* sequel = is_alone ? "this rank's stream begins again" : "a new epoch begins";
  warnings.push_back({absl::StrCat("was saved with ", change, ", so ", sequel, "."), is_alone});
  return warnings;
}

}  // namespace convoy

#include "adapters/torch/state/program_values.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "state/internal/state_list.h"

namespace convoy {
namespace {

template <typename T>
std::vector<T> ReadWholeList(StateReader& reader, absl::string_view name) {
  const std::optional<TensorSpec> spec = reader.Find(name);
  std::vector<T> list(spec ? spec->elements() : 0);
  if (spec) reader.Read(name, list);
  return list;
}

// Replaces `list` with the chief's. A rank whose list has another length keeps its own: its model
// differs from the chief's, which a later check refuses.
void TakeChiefsList(Communicator& ranks, std::vector<double>& list) {
  uint64_t length = list.size();
  ThrowIfFailed(ranks.Broadcast(length).Wait());
  std::vector<double> chiefs = list;
  chiefs.resize(length);
  ThrowIfFailed(ranks.Broadcast(chiefs).Wait());
  if (length == list.size()) list = std::move(chiefs);
}

}  // namespace

void ProgramValues::AddTo(Scaffold& scaffold, const std::string& owner,
                          const std::shared_ptr<ProgramValues>& values) {
  scaffold.AddState(absl::StrCat(kGivenValuesPrefix, owner), values);
  scaffold.AddStepListener(values);
}

std::optional<ProgramValues::Saved> ProgramValues::saved(const std::string& key) const {
  const auto found = saved_.find(key);
  return found == saved_.end() ? std::nullopt : std::optional<Saved>(found->second);
}

double ProgramValues::latest_given(const std::string& key) const {
  const auto edit = edits_.find(key);
  return edit == edits_.end() ? given(key) : edit->second.value;
}

bool ProgramValues::Wins(const std::string& key, const Edit& edit) const {
  const auto found = saved_.find(key);
  if (edit.training > saved_in_training_ || found == saved_.end()) return true;
  const Edit& made = found->second.last_edit;
  return made.training < edit.training ||
         (made.training == edit.training && made.value != edit.value);
}

// Returns the last start of a training at which the number was not as at the start before.
ProgramValues::Edit ProgramValues::LastEditOfRun(const std::string& key) const {
  Edit last;
  if (const auto saved = saved_.find(key); saved != saved_.end()) last = saved->second.last_edit;
  // The program has been changed so that the run goes on in an earlier training.
  if (has_stepped_ && last.training > trainings_) last = {};
  const auto edit = edits_.find(key);
  if (edit != edits_.end() && Wins(key, edit->second)) last = edit->second;
  if (trainings_ <= std::max({saved_in_training_, last.training, int64_t{1}})) return last;
  const double start = at_start_.at(key);
  const bool has_moved = start != (last.training > 0 ? last.value : given(key));
  return has_moved ? Edit{.before = start, .value = start, .training = trainings_} : last;
}

std::optional<double> ProgramValues::Override(const std::string& key, double given_then) const {
  if (const auto edit = edits_.find(key); edit != edits_.end()) {
    return Wins(key, edit->second) ? std::optional(edit->second.value) : std::nullopt;
  }
  return given(key) == given_then ? std::nullopt : std::optional(given(key));
}

double ProgramValues::Choose(const std::string& key) const {
  const std::optional<Saved> was = saved(key);
  return was ? Override(key, was->given).value_or(was->value) : latest_given(key);
}

void ProgramValues::TrainingBegins() {
  const Values now = read_();
  const bool is_first = given_.empty();
  ++trainings_;
  has_stepped_ = false;
  std::vector<double> changes;  // NaN marks a number that is unchanged since the last training.
  std::vector<double> befores;
  for (const auto& [key, value] : now) {
    const auto left = settled_.find(key);
    befores.push_back(left != settled_.end() ? left->second : value);
    changes.push_back(is_first || (left != settled_.end() && left->second != value) ? value : NAN);
  }
  TakeChiefsList(job_.communicator(), changes);
  TakeChiefsList(job_.communicator(), befores);
  auto change = changes.begin();
  auto next_before = befores.begin();
  for (const auto& [key, own] : now) {
    const double value = *change++;
    const double before = *next_before++;
    at_start_[key] = before;
    if (is_first) {
      given_[key] = value;
    } else if (!std::isnan(value)) {
      edits_[key] = {.before = before, .value = value, .training = trainings_};
    }
  }
}

void ProgramValues::StepBegins(Step& /*step*/) {
  has_stepped_ = true;
  settled_.clear();
}

void ProgramValues::SessionEnds() {
  if (has_stepped_ || trainings_ == 0 || trainings_ >= saved_in_training_) return;
  Values values = read_();
  for (auto& [key, value] : values) {
    const auto saved = saved_.find(key);
    if (saved == saved_.end() || Override(key, saved->second.given)) continue;
    const Edit& made = saved->second.last_edit;
    if (made.training == trainings_ + 1) value = made.before;
    if (made.training <= trainings_) value = made.training > 0 ? made.value : given(key);
  }
  write_(values);
  settled_ = read_();
}

absl::Status ProgramValues::Save(StateWriter& writer) const {
  settled_ = read_();
  if (given_.empty()) given_ = settled_;
  if (given_.empty()) return absl::OkStatus();
  std::vector<uint8_t> keys;
  std::vector<double> given;
  std::vector<double> values;
  std::vector<double> edits;  // Three numbers for each key.
  for (const auto& [key, value] : settled_) {
    keys.insert(keys.end(), key.begin(), key.end());
    keys.push_back('\0');
    given.push_back(given_.at(key));
    values.push_back(value);
    const Edit edit = LastEditOfRun(key);
    edits.insert(edits.end(), {edit.before, edit.value, static_cast<double>(edit.training)});
  }
  writer.Write("keys", keys);
  writer.Write("first", given);
  // The values may differ between ranks, because a hook may set a module's mode on only one.
  writer.Write("now", values, {.may_differ = true});
  writer.Write("edits", edits);
  // No saved edit comes after this call of Train.
  writer.Write("last_edit", has_stepped_ ? trainings_ : std::max(trainings_, saved_in_training_));
  return absl::OkStatus();
}

absl::Status ProgramValues::Restore(StateReader& reader) {
  if (given_.empty()) given_ = read_();
  saved_.clear();
  saved_in_training_ = 0;
  reader.Read("last_edit", saved_in_training_);
  const auto text = ReadWholeList<uint8_t>(reader, "keys");
  const auto given = ReadWholeList<double>(reader, "first");
  const auto values = ReadWholeList<double>(reader, "now");
  auto edits = ReadWholeList<double>(reader, "edits");
  edits.resize(3 * given.size());
  const std::vector<std::string> keys = absl::StrSplit(std::string(text.begin(), text.end()), '\0');
  if (keys.size() != given.size() + 1 || values.size() != given.size()) {
    return absl::DataLossError("Its lists of keys and values differ in length.");
  }
  for (size_t i = 0; i < given.size(); ++i) {
    saved_[keys[i]] = {
        {.given = given[i], .value = values[i]},
        {edits[3 * i], edits[(3 * i) + 1], static_cast<int64_t>(edits[(3 * i) + 2])}};
  }
  return absl::OkStatus();
}

}  // namespace convoy

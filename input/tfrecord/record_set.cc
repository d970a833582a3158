#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/input/files.h"
#include "convoy/input/records.h"
#include "convoy/input/shard_reader.h"
#include "core/internal/macros.h"
#include "input/tfrecord/record_file.h"

namespace convoy {

struct RecordSet::Files {
  absl::Status Count(const ListedFile& listed) {
    CONVOY_ASSIGN_OR_RETURN(const auto file, RecordFile::Open(listed, options, nullptr, {}));
    absl::StatusOr<Record> record = file->Next();
    while (record.ok()) record = file->Next();
    if (!IsEndOfInput(record.status())) return record.status();
    starts.push_back(starts.back() + file->place().index);
    damaged += file->damage().count;
    return absl::OkStatus();
  }

  absl::StatusOr<Record> Find(int64_t index) {
    if (index < 0 || index >= starts.back()) {
      return absl::InvalidArgumentError(
          absl::StrCat("There is no record ", index, " among ", starts.back(), "."));
    }
    const size_t number = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    const std::string& path = list[number].path;
    index -= starts[number];
    if (!open || open_number != number || open->place().index > index) {
      CONVOY_ASSIGN_OR_RETURN(open, RecordFile::Open(list[number], options, nullptr, {}));
      open_number = number;
    }
    absl::StatusOr<Record> record = open->Next();
    while (record.ok() && record->index < index) record = open->Next();
    if (IsEndOfInput(record.status())) {
      return absl::DataLossError(path + " has lost records since they were counted.");
    }
    if (record.ok()) record->file = path;
    return record;
  }

  std::vector<ListedFile> list;
  RecordOptions options;
  // The index of each file's first record, followed by the total number of records.
  std::vector<int64_t> starts = {0};
  int64_t damaged = 0;
  std::unique_ptr<RecordFile> open;
  size_t open_number = 0;
  SampleMemory memory;
  std::vector<Record> batch;
};

absl::StatusOr<RecordSet> RecordSet::Open(const std::vector<std::string>& patterns,
                                          const RecordOptions& options) {
  auto files = std::make_unique<Files>();
  files->options = options;
  CONVOY_ASSIGN_OR_RETURN(files->list, ListFiles(patterns));
  if (!options.allow_missing_shards) CONVOY_RETURN_IF_ERROR(CheckShardsExist(files->list));
  for (const ListedFile& file : files->list) CONVOY_RETURN_IF_ERROR(files->Count(file));
  return RecordSet(std::move(files));
}

RecordSet::RecordSet(std::unique_ptr<Files> files) : files_(std::move(files)) {}
RecordSet::RecordSet(RecordSet&& other) noexcept = default;
RecordSet& RecordSet::operator=(RecordSet&& other) noexcept = default;
RecordSet::~RecordSet() = default;

int64_t RecordSet::size() const { return files_->starts.back(); }
int64_t RecordSet::damaged() const { return files_->damaged; }

absl::StatusOr<std::span<const Record>> RecordSet::Read(std::span<const int64_t> indices) {
  files_->batch.clear();
  files_->memory.Clear();
  for (const int64_t index : indices) {
    CONVOY_ASSIGN_OR_RETURN(Record record, files_->Find(index));
    record.bytes = files_->memory.Copy(record.bytes);
    files_->batch.push_back(record);
  }
  return std::span(files_->batch);
}

}  // namespace convoy

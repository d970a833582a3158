#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/input/records.h"
#include "core/internal/macros.h"
#include "input/tfrecord/record_file.h"

namespace convoy {

std::string Record::Where() const { return absl::StrCat(file, ", record ", index); }

absl::StatusOr<RecordReader> RecordReader::Open(const std::filesystem::path& path,
                                                const RecordOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(std::unique_ptr<RecordFile> file,
                          RecordFile::Open(path.string(), options));
  return RecordReader(std::move(file));
}

RecordReader::RecordReader(std::unique_ptr<RecordFile> file) : file_(std::move(file)) {}
RecordReader::RecordReader(RecordReader&& other) noexcept = default;
RecordReader& RecordReader::operator=(RecordReader&& other) noexcept = default;
RecordReader::~RecordReader() = default;

absl::StatusOr<Record> RecordReader::Next() { return file_->Next(); }

int64_t RecordReader::damaged() const { return file_->damage().count; }

}  // namespace convoy

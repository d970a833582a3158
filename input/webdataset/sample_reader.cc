#include "input/webdataset/sample_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy {
namespace {

// The list of a sample's files counts towards the size of a shuffle window, and checkpoints hold
// positions in those windows.
static_assert(sizeof(WebSample::File) == 32);

// Returns how much of a file's path is its key, or nothing if it belongs to no sample. These are
// the rules of WebDataset's own reader, except that it makes samples of hidden files in folders,
// such as those that macOS puts before every file.
std::optional<size_t> SizeOfKey(absl::string_view path) {
  const absl::string_view top = path.substr(0, path.find('/'));
  const bool is_metadata =
      top.size() >= 4 && absl::StartsWith(top, "__") && absl::EndsWith(top, "__");
  const size_t name = path.rfind('/') + 1;
  const size_t dot = path.find('.', name);
  if (is_metadata || dot == absl::string_view::npos || dot == name) return std::nullopt;
  return dot;
}

}  // namespace

absl::StatusOr<bool> WebSampleReader::Seek(const ShardPlace& place) {
  if (place.offset % TarReader::kBlockBytes != 0) return BadBookmark();
  start_ = place.offset;
  return true;
}

absl::StatusOr<WebSample> WebSampleReader::Next(SampleMemory& memory) {
  while (true) {
    absl::StatusOr<WebSample> sample = ReadSample(memory);
    if (!sample.ok()) {
      if (!tar_ || !tar_->is_damaged()) return sample;
      // The sample before the damage is lost too, since it may have had more files.
      CONVOY_RETURN_IF_ERROR(Tolerate(sample.status().message(), "Get the shard again"));
      return EndOfInput();
    }
    const auto twice = std::ranges::adjacent_find(sample->files, {}, &WebSample::File::extension);
    if (twice == sample->files.end()) return sample;
    CONVOY_RETURN_IF_ERROR(
        Tolerate(absl::StrCat(sample->Where(), " has two '", Printable(twice->extension),
                              "' files, before offset ", offset(), "."),
                 "Give each sample a key of its own"));
  }
}

absl::StatusOr<WebSample> WebSampleReader::ReadSample(SampleMemory& memory) {
  if (!tar_) {
    CONVOY_ASSIGN_OR_RETURN(auto bytes, TarBytes::Open(shard_, start_, stop_));
    tar_ = std::make_unique<TarReader>(std::move(bytes));
    CONVOY_RETURN_IF_ERROR(Advance());
  }
  if (!ahead_) return EndOfInput();

  const auto key_ahead = [&] { return absl::string_view(ahead_->name).substr(0, key_size_); };
  WebSample sample{.key = memory.Copy(key_ahead()), .shard = shard_.name};
  files_.clear();
  int64_t room = options_.max_sample_bytes;
  while (ahead_ && key_ahead() == sample.key) {
    room -= TarReader::kBlockBytes;
    if (ahead_->size > room) {
      return absl::FailedPreconditionError(
          absl::StrCat(sample.Where(), " is larger than ", options_.max_sample_bytes,
                       " bytes. Raise max_sample_bytes if that is as it should be."));
    }
    room -= ahead_->size;
    const std::span<char> content = memory.Allocate(ahead_->size);
    CONVOY_RETURN_IF_ERROR(tar_->ReadContent(content));
    const std::string extension = absl::AsciiStrToLower(ahead_->name.substr(key_size_ + 1));
    files_.push_back({memory.Copy(extension), {content.data(), content.size()}});
    CONVOY_RETURN_IF_ERROR(Advance());
  }
  std::ranges::sort(files_, {}, &WebSample::File::extension);
  const std::span<WebSample::File> files = memory.Allocate<WebSample::File>(files_.size());
  std::ranges::copy(files_, files.begin());
  sample.files = files;
  return sample;
}

absl::Status WebSampleReader::Advance() {
  while (true) {
    CONVOY_ASSIGN_OR_RETURN(ahead_, tar_->NextFile());
    if (!ahead_) return absl::OkStatus();
    if (const std::optional<size_t> size = SizeOfKey(ahead_->name)) {
      key_size_ = *size;
      return absl::OkStatus();
    }
  }
}

absl::Status WebSampleReader::Tolerate(absl::string_view fault, absl::string_view remedy) {
  if (!options_.skip_damaged) {
    return absl::DataLossError(absl::StrCat(fault, " ", remedy, ", or skip damaged samples."));
  }
  damage().Add({.count = 1, .first = std::string(fault)});
  return absl::OkStatus();
}

}  // namespace convoy

#include "input/webdataset/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <new>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy {
namespace {

// Writers pad an archive with zeros, by default to a multiple of 10 KiB. Far more than that is a
// file whose space was reserved and never filled.
constexpr int64_t kMostTarPadding = 1 << 20;

// Puts the calling thread into the C locale. In any other, libarchive converts and normalizes
// names, so that a sample's key would depend on the user's settings.
class InCLocale {
 public:
  InCLocale() : before_(uselocale(Get())) {}
  InCLocale(const InCLocale&) = delete;
  InCLocale& operator=(const InCLocale&) = delete;
  ~InCLocale() { uselocale(before_); }

 private:
  static locale_t Get() {
    static auto* const kLocale = newlocale(LC_ALL_MASK, "C", nullptr);
    return kLocale;
  }

  locale_t before_;
};

bool BeginsLikeTar(absl::string_view data) {
  constexpr size_t kMagicOffset = 257;
  return data.size() > kMagicOffset && absl::StartsWith(data.substr(kMagicOffset), "ustar");
}

}  // namespace

TarReader::TarReader(std::unique_ptr<TarBytes> bytes)
    : bytes_(std::move(bytes)),
      start_(bytes_->offset()),
      archive_(nullptr, archive_read_free),
      offset_(start_) {}

TarReader::~TarReader() = default;

absl::Status TarReader::Start() {
  const auto read = [](archive* /*archive*/, void* self, const void** data) -> la_ssize_t {
    TarReader& reader = *static_cast<TarReader*>(self);
    const absl::StatusOr<absl::string_view> block = reader.bytes_->NextBlock();
    reader.read_error_.Update(block.status());
    if (!block.ok()) return ARCHIVE_FATAL;
    reader.has_run_out_ = block->empty();
    if (!block->empty()) reader.block_ = *block;
    *data = block->data();
    return std::ssize(*block);
  };
  archive_.reset(archive_read_new());
  if (!archive_) throw std::bad_alloc();
  // With the format given, libarchive does not guess it from the first header. So it treats that
  // header like any other, wherever a resumed run starts.
  if (archive_read_set_format(archive_.get(), ARCHIVE_FORMAT_TAR) != ARCHIVE_OK ||
      archive_read_open(archive_.get(), this, nullptr, read, nullptr) != ARCHIVE_OK) {
    return Explain("after");
  }
  return absl::OkStatus();
}

int64_t TarReader::position() const { return start_ + archive_filter_bytes(archive_.get(), 0); }

absl::StatusOr<std::optional<TarReader::Header>> TarReader::NextFile() {
  const InCLocale c_locale;
  while (true) {
    if (!archive_) {
      CONVOY_RETURN_IF_ERROR(Start());
    } else if (archive_read_data_skip(archive_.get()) != ARCHIVE_OK) {
      return Explain("in");
    }
    offset_ = position();
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(archive_.get(), &entry);
    if (result == ARCHIVE_EOF) {
      CONVOY_RETURN_IF_ERROR(CheckEnd());
      return std::nullopt;
    }
    // A name that is not ASCII gives this warning, and keeps its bytes.
    const bool is_unconverted = result == ARCHIVE_WARN && archive_errno(archive_.get()) == EILSEQ;
    if (result != ARCHIVE_OK && !is_unconverted) return Explain("after");
    const char* name = archive_entry_pathname(entry);
    latest_.name = name != nullptr ? name : "";
    latest_.size = archive_entry_size(entry);
    if (latest_.size < 0) return Explain("in");
    if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr) {
      return latest_;
    }
  }
}

absl::Status TarReader::ReadContent(std::span<char> content) {
  const la_ssize_t count = archive_read_data(archive_.get(), content.data(), content.size());
  if (count < 0) return Explain("in");
  // libarchive leaves out the hole at the end of a sparse file.
  std::ranges::fill(content.subspan(count), '\0');
  return absl::OkStatus();
}

// Reading on to the last byte also verifies the checksum of a compressed archive.
absl::Status TarReader::CheckEnd() {
  const int64_t marker_bytes = position() - offset_;
  if (marker_bytes == 0 || marker_bytes > 2 * kBlockBytes) return Explain("after");
  CONVOY_RETURN_IF_ERROR(read_error_);
  // What libarchive has been given and has not used is the end of the latest block.
  const size_t unused = std::min<size_t>(bytes_->offset() - position(), block_.size());
  absl::string_view rest = has_run_out_ ? "" : block_.substr(block_.size() - unused);
  do {
    if (const size_t zeros = rest.find_first_not_of('\0'); zeros != absl::string_view::npos) {
      return DamagedAt(offset_, "damaged",
                       absl::StrCat("it has an end marker there, but more data at offset ",
                                    bytes_->offset() - rest.size() + zeros,
                                    ". To join archives, use tar --concatenate and not cat"));
    }
    if (bytes_->offset() - position() > kMostTarPadding) {
      return DamagedAt(offset_, "damaged",
                       "more than 1 MiB of zeros follow, as in an unfinished download");
    }
    CONVOY_ASSIGN_OR_RETURN(rest, bytes_->NextBlock());
  } while (!rest.empty());
  has_run_out_ = true;
  if (bytes_->is_truncated() || !bytes_->corruption().empty()) return Explain("after");
  return absl::OkStatus();
}

absl::Status TarReader::Explain(absl::string_view relation) {
  CONVOY_RETURN_IF_ERROR(read_error_);
  if (archive_errno(archive_.get()) == ENOMEM) throw std::bad_alloc();
  const std::string place =
      latest_.name.empty() ? "" : absl::StrCat(" ", relation, " '", Printable(latest_.name), "'");
  if (has_run_out_ && !bytes_->corruption().empty()) {
    return DamagedAt(bytes_->offset(), "damaged",
                     absl::StrCat("decompression fails", place, " (", bytes_->corruption(), ")"));
  }
  const bool is_at_start = offset_ == 0 && bytes_->offset() == std::ssize(block_);
  if (is_at_start && !bytes_->is_truncated() && !BeginsLikeTar(block_)) {
    constexpr size_t kMostShown = 40;
    if (block_.empty()) return Damaged("is empty");
    return Damaged(absl::StrCat("is no tar archive: it begins with '",
                                Printable(block_.substr(0, kMostShown)), "'"));
  }
  if (has_run_out_) return DamagedAt(bytes_->offset(), "truncated", "it breaks off" + place);
  return DamagedAt(offset_, "damaged", absl::StrCat("the header", place, " is not valid"));
}

absl::Status TarReader::DamagedAt(int64_t offset, absl::string_view how, absl::string_view detail) {
  return Damaged(absl::StrCat("is ", how, " at offset ", offset,
                              bytes_->is_compressed() ? " of its unpacked data" : "", ": ",
                              detail));
}

absl::Status TarReader::Damaged(absl::string_view fault) {
  is_damaged_ = true;
  return absl::DataLossError(absl::StrCat(bytes_->name(), " ", fault, "."));
}

}  // namespace convoy

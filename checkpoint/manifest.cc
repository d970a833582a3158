#include "checkpoint/internal/manifest.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/internal/tensor_size.h"
#include "checkpoint/manifest.pb.h"
#include "core/internal/crc32c.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// In every format version, the file starts with the magic string, a checksum of everything after
// the checksum, and the version number. A damaged version number is therefore never mistaken for a
// newer format, nor a newer format for damage.
constexpr absl::string_view kMagic = "CONVOYCK";
constexpr size_t kChecksumAt = 8;
constexpr size_t kVersionAt = 12;
constexpr size_t kBodyAt = 16;
constexpr uint64_t kMaxManifestBytes = uint64_t{1} << 30;

uint32_t LoadWord(absl::string_view bytes, size_t at) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data() + at, sizeof(word));
  return word;
}

uint32_t ChecksumOf(absl::string_view bytes) {
  return Crc32c(std::as_bytes(std::span(bytes.data(), bytes.size())).subspan(kVersionAt));
}

absl::Status Damaged(absl::string_view path, absl::string_view problem) {
  return absl::DataLossError(absl::StrCat(path, " is damaged: ", problem));
}

void ToProto(const StoredTensor& tensor, proto::Manifest::Tensor& out) {
  out.set_name(tensor.name);
  out.set_kind(static_cast<proto::Manifest::Kind>(tensor.kind));
  out.set_rank(tensor.rank);
  out.set_dtype(std::string(DTypeName(tensor.spec.dtype)));
  for (const int64_t size : tensor.spec.shape) out.add_shape(size);
  for (const Extent& extent : tensor.pieces) {
    proto::Manifest::Piece& piece = *out.add_pieces();
    piece.set_file(extent.file);
    piece.set_offset(extent.offset);
    piece.set_size(extent.size);
  }
}

proto::Manifest ToProto(const Manifest& manifest) {
  proto::Manifest out;
  out.set_step(manifest.step);
  out.set_time_micros(absl::ToUnixMicros(manifest.time));
  out.set_run_start_micros(absl::ToUnixMicros(manifest.run_start));
  if (manifest.metric) out.set_metric(*manifest.metric);
  out.set_metric_name(manifest.metric_name);
  if (manifest.higher_is_better) out.set_higher_is_better(*manifest.higher_is_better);
  if (manifest.training_times.back() > 0) {
    for (const int64_t nanos : manifest.training_times) out.add_training_nanos(nanos);
  }
  out.set_transport(manifest.transport);
  for (const auto& [name, value] : manifest.settings) {
    proto::Manifest::Setting& setting = *out.add_settings();
    setting.set_name(name);
    setting.set_value(value);
  }
  for (const RankSetting& setting : manifest.ranks) {
    proto::Manifest::Rank& rank = *out.add_ranks();
    rank.set_host(setting.host);
    rank.set_threads(setting.threads);
  }
  for (const StoredFile& stored : manifest.files) {
    proto::Manifest::File& file = *out.add_files();
    file.set_rank(stored.rank);
    file.set_size(stored.size);
    file.set_header_size(stored.header_size);
    const auto checksums = std::as_bytes(std::span(stored.checksums));
    file.set_checksums(
        std::string(reinterpret_cast<const char*>(checksums.data()), checksums.size()));
  }
  for (const StoredTensor& tensor : manifest.tensors) ToProto(tensor, *out.add_tensors());
  return out;
}

absl::StatusOr<Manifest> FromProto(const proto::Manifest& in, absl::string_view path) {
  Manifest manifest{.step = in.step(),
                    .time = absl::FromUnixMicros(in.time_micros()),
                    .run_start = absl::FromUnixMicros(in.run_start_micros()),
                    .metric_name = in.metric_name(),
                    .transport = in.transport()};
  if (in.training_nanos_size() == std::ssize(manifest.training_times)) {
    std::ranges::copy(in.training_nanos(), manifest.training_times.begin());
  }
  if (in.has_metric()) manifest.metric = in.metric();
  if (in.has_higher_is_better()) manifest.higher_is_better = in.higher_is_better();
  for (const auto& setting : in.settings()) manifest.settings[setting.name()] = setting.value();
  for (const auto& rank : in.ranks()) manifest.ranks.push_back({rank.host(), rank.threads()});
  for (const auto& file : in.files()) {
    StoredFile& stored = manifest.files.emplace_back(
        StoredFile{.rank = file.rank(), .size = file.size(), .header_size = file.header_size()});
    for (size_t at = 0; at + sizeof(uint32_t) <= file.checksums().size(); at += sizeof(uint32_t)) {
      stored.checksums.push_back(LoadWord(file.checksums(), at));
    }
  }
  for (const auto& tensor : in.tensors()) {
    const std::optional<DType> dtype = ParseDType(tensor.dtype());
    if (!dtype || !proto::Manifest::Kind_IsValid(tensor.kind())) {
      return Damaged(path, absl::StrCat("'", tensor.name(), "' has an unknown dtype or kind"));
    }
    StoredTensor& stored = manifest.tensors.emplace_back(
        StoredTensor{.name = tensor.name(),
                     .kind = static_cast<TensorKind>(tensor.kind()),
                     .rank = tensor.rank(),
                     .spec = {*dtype, Shape(tensor.shape().begin(), tensor.shape().end())}});
    for (const auto& piece : tensor.pieces()) {
      stored.pieces.push_back({piece.file(), piece.offset(), piece.size()});
    }
  }
  return manifest;
}

bool HasRank(const Manifest& manifest, int rank) {
  return rank >= 0 && std::cmp_less(rank, manifest.ranks.size());
}

absl::Status CheckTensor(const Manifest& manifest, const StoredTensor& tensor) {
  const auto invalid = [&](absl::string_view problem) {
    return absl::InvalidArgumentError(absl::StrCat("'", tensor.FullName(), "' ", problem));
  };
  if (!HasRank(manifest, tensor.rank)) return invalid("belongs to an unknown rank");
  const std::optional<uint64_t> bytes = CheckedBytes(tensor.spec);
  if (!bytes) return invalid("has an invalid shape");
  uint64_t left = *bytes;
  for (const Extent& piece : tensor.pieces) {
    if (piece.file >= manifest.files.size()) return invalid("lies in an unknown file");
    if (piece.size > left) return invalid("has more bytes than its shape");
    left -= piece.size;
  }
  return left == 0 ? absl::OkStatus() : invalid("has fewer bytes than its shape");
}

// Checks that the file's header and `pieces`, all the pieces in it, cover it exactly once.
absl::Status CheckFile(const StoredFile& file, std::vector<Extent> pieces) {
  const auto invalid = [&](absl::string_view problem) {
    return absl::InvalidArgumentError(absl::StrCat(DataFileName(file.rank), " ", problem));
  };
  if (file.header_size == 0 || file.header_size > file.size ||
      file.checksums.size() != ((file.size - 1) / kChecksumBlockBytes) + 1) {
    return invalid("has a size that does not match its header or checksums");
  }
  std::ranges::sort(pieces, {}, [](const Extent& e) { return std::tuple(e.offset, e.size); });
  uint64_t end = file.header_size;
  for (const Extent& piece : pieces) {
    if (piece.offset != end || piece.size > file.size - end) {
      return invalid(absl::StrCat("has a gap or an overlap at byte ", end));
    }
    end += piece.size;
  }
  return end == file.size ? absl::OkStatus() : invalid("has bytes that belong to no tensor");
}

}  // namespace

std::string StoredTensor::FullName() const {
  return kind == TensorKind::kPerRank ? absl::StrCat("rank-", rank, "/", name) : name;
}

std::string DataFileName(int rank) { return absl::StrCat("rank-", rank, ".safetensors"); }

bool IsCheckpointFileName(absl::string_view name) {
  const absl::string_view digits =
      absl::StripSuffix(absl::StripPrefix(name, "rank-"), ".safetensors");
  int rank = 0;
  return name == kManifestName || (absl::SimpleAtoi(digits, &rank) && name == DataFileName(rank));
}

absl::StatusOr<std::string> EncodeManifest(const Manifest& manifest) {
  const proto::Manifest body = ToProto(manifest);
  if (const size_t size = kBodyAt + body.ByteSizeLong(); size > kMaxManifestBytes) {
    return absl::InvalidArgumentError(absl::StrCat("The checkpoint's manifest would have ", size,
                                                   " bytes, and the limit is ", kMaxManifestBytes,
                                                   ". Save fewer or smaller tensors."));
  }
  std::string bytes(kMagic);
  bytes.resize(kBodyAt);
  std::memcpy(&bytes[kVersionAt], &kCheckpointFormatVersion, sizeof(uint32_t));
  bytes += body.SerializeAsString();
  const uint32_t checksum = ChecksumOf(bytes);
  std::memcpy(&bytes[kChecksumAt], &checksum, sizeof(checksum));
  return bytes;
}

absl::StatusOr<Manifest> DecodeManifest(absl::string_view bytes, absl::string_view path) {
  if (bytes.size() < kBodyAt || bytes.size() > kMaxManifestBytes ||
      bytes.substr(0, kMagic.size()) != kMagic) {
    return Damaged(path, "it does not start as a manifest does");
  }
  if (LoadWord(bytes, kChecksumAt) != ChecksumOf(bytes)) {
    return Damaged(path, "it does not match its checksum");
  }
  const uint32_t version = LoadWord(bytes, kVersionAt);
  if (version > kCheckpointFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, " has checkpoint format version ", version, ", and this convoy reads up to version ",
        kCheckpointFormatVersion, ". Use a newer convoy."));
  }
  proto::Manifest body;
  if (version == 0 ||
      !body.ParseFromArray(bytes.data() + kBodyAt, static_cast<int>(bytes.size() - kBodyAt))) {
    return Damaged(path, "it cannot be parsed");
  }
  return FromProto(body, path);
}

absl::Status CheckManifest(const Manifest& manifest) {
  if (manifest.step < 0) return absl::InvalidArgumentError("the step is negative");
  if (manifest.ranks.empty()) return absl::InvalidArgumentError("no rank is listed");
  std::set<std::string> names;
  std::vector<std::vector<Extent>> pieces(manifest.files.size());
  for (const StoredTensor& tensor : manifest.tensors) {
    CONVOY_RETURN_IF_ERROR(CheckTensor(manifest, tensor));
    if (!names.insert(tensor.FullName()).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("the name '", tensor.FullName(), "' is used twice"));
    }
    for (const Extent& piece : tensor.pieces) pieces[piece.file].push_back(piece);
  }
  std::set<int> ranks;
  for (size_t i = 0; i < manifest.files.size(); ++i) {
    const StoredFile& file = manifest.files[i];
    if (!HasRank(manifest, file.rank) || !ranks.insert(file.rank).second) {
      return absl::InvalidArgumentError(
          absl::StrCat(DataFileName(file.rank), " is listed twice or belongs to an unknown rank"));
    }
    CONVOY_RETURN_IF_ERROR(CheckFile(file, std::move(pieces[i])));
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest> ReadManifest(FileSystem& files, const std::filesystem::path& directory) {
  const std::string path = (directory / kManifestName).string();
  const auto file = files.OpenForReading(path);
  if (absl::IsNotFound(file.status())) return absl::DataLossError(path + " is missing");
  if (!file.ok()) return file.status();
  if ((*file)->size() > kMaxManifestBytes) {
    return Damaged(path, absl::StrCat("it has more than ", kMaxManifestBytes, " bytes"));
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string bytes, ReadUpTo(**file, kMaxManifestBytes));
  CONVOY_ASSIGN_OR_RETURN(Manifest manifest, DecodeManifest(bytes, path));
  const absl::Status valid = CheckManifest(manifest);
  if (!valid.ok()) return Damaged(path, valid.message());
  return manifest;
}

}  // namespace convoy

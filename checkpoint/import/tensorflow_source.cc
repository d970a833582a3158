#include "checkpoint/import/tensorflow_source.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "checkpoint/import/checksummed_reader.h"
#include "checkpoint/import/tensorflow_index.h"
#include "checkpoint/source_checks.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Encoding = TensorFlowTensor::Encoding;

uint32_t Masked(uint32_t crc32c) { return std::rotr(crc32c, 15) + 0xA282EAD8U; }

// Reads a piece into its place in the whole tensor `out`, one contiguous range at a time.
absl::Status Scatter(ChecksummedReader& reader, const TensorFlowPiece& piece,
                     const TensorSpec& whole, std::span<std::byte> out) {
  // A contiguous range spans the innermost axes that the piece covers in full, and one more axis.
  size_t outer_axes = whole.shape.size();
  size_t run_bytes = DTypeBits(whole.dtype) / 8;
  while (outer_axes > 0) {
    --outer_axes;
    run_bytes *= piece.shape[outer_axes];
    if (piece.shape[outer_axes] != whole.shape[outer_axes]) break;
  }
  Shape position(whole.shape.size());
  while (reader.remaining() > 0) {
    size_t element = 0;
    for (size_t axis = 0; axis < position.size(); ++axis) {
      element = (element * whole.shape[axis]) + piece.start[axis] + position[axis];
    }
    CONVOY_RETURN_IF_ERROR(
        reader.Read(out.subspan(element * DTypeBits(whole.dtype) / 8, run_bytes)));
    for (size_t axis = outer_axes; axis-- > 0;) {
      if (++position[axis] < piece.shape[axis]) break;
      position[axis] = 0;
    }
  }
  return absl::OkStatus();
}

// Reads a piece only to compute its checksum. A tensor of strings is stored as all the lengths, a
// checksum, and all the contents. Each element of a tensor of variants is stored as a length, the
// contents and a checksum. Lengths are varints on disk, but enter the checksum at a fixed width.
absl::Status Scan(ChecksummedReader& reader, const TensorFlowPiece& piece, Encoding encoding) {
  const size_t lengths =
      encoding == Encoding::kPlain ? 0 : TensorSpec{.shape = piece.shape}.elements();
  for (size_t i = 0; i < lengths; ++i) {
    CONVOY_ASSIGN_OR_RETURN(const uint64_t length, reader.ReadVarint());
    const bool narrow = encoding == Encoding::kStrings && std::in_range<uint32_t>(length);
    reader.AddToChecksum(std::as_bytes(std::span(&length, 1)).first(narrow ? 4 : 8));
    if (encoding == Encoding::kVariants) {
      CONVOY_RETURN_IF_ERROR(reader.Scan(length));
      CONVOY_RETURN_IF_ERROR(reader.Scan(sizeof(uint32_t)));
    }
  }
  return reader.Scan(reader.remaining());
}

class TensorFlowSource final : public TensorSource {
 public:
  static absl::StatusOr<std::unique_ptr<TensorSource>> Open(std::shared_ptr<FileSystem> files,
                                                            const std::filesystem::path& prefix) {
    const std::string path = prefix.string() + ".index";
    CONVOY_ASSIGN_OR_RETURN(const auto file, files->OpenForReading(path));
    CONVOY_ASSIGN_OR_RETURN(TensorFlowIndex index, ReadTensorFlowIndex(*file, path));
    auto source = std::make_unique<TensorFlowSource>(std::move(files), prefix, std::move(index));
    CONVOY_RETURN_IF_ERROR(source->CheckShardSizes());
    CONVOY_RETURN_IF_ERROR(source->ReadStep());
    return source;
  }

  TensorFlowSource(std::shared_ptr<FileSystem> files, const std::filesystem::path& prefix,
                   TensorFlowIndex index)
      : files_(std::move(files)),
        contents_{.format = "TensorFlow checkpoint", .path = prefix},
        index_(std::move(index)) {
    for (const auto& [name, tensor] : index_.tensors) {
      if (tensor.dtype) {
        contents_.tensors.emplace(name, TensorSpec{*tensor.dtype, tensor.shape});
      } else {
        contents_.skipped.push_back(name);
      }
    }
  }

  const Contents& contents() const override { return contents_; }

  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    CONVOY_RETURN_IF_ERROR(CheckReadable(contents_, name, out.size()));
    const TensorSpec& spec = contents_.tensors.at(name);
    return ReadPieces(name, [&](ChecksummedReader& reader, const TensorFlowPiece& piece) {
      return Scatter(reader, piece, spec, out);
    });
  }

  absl::Status Verify() override {
    for (const auto& [name, tensor] : index_.tensors) {
      const Encoding encoding = tensor.encoding;
      CONVOY_RETURN_IF_ERROR(
          ReadPieces(name, [&](ChecksummedReader& reader, const TensorFlowPiece& piece) {
            return Scan(reader, piece, encoding);
          }));
    }
    return absl::OkStatus();
  }

 private:
  std::string ShardPath(int shard) const {
    return absl::StrFormat("%s.data-%05d-of-%05d", contents_.path.string(), shard, index_.shards);
  }

  // Keeps only one shard open at a time, since there may be more shards than file descriptors.
  absl::Status OpenShard(int shard) {
    if (file_ != nullptr && open_shard_ == shard) return absl::OkStatus();
    auto file = files_->OpenForReading(ShardPath(shard));
    if (absl::IsNotFound(file.status())) {
      return absl::DataLossError(absl::StrCat("The TensorFlow checkpoint has a missing shard, ",
                                              ShardPath(shard),
                                              ". Put all of its data files beside the index."));
    }
    CONVOY_ASSIGN_OR_RETURN(file_, std::move(file));
    open_shard_ = shard;
    return absl::OkStatus();
  }

  // Checks that each shard is large enough for its pieces. The tensors together are then no larger
  // than the files, so it is safe to allocate memory for them.
  absl::Status CheckShardSizes() {
    std::map<int, std::vector<const TensorFlowPiece*>> shards;
    for (const auto& [name, tensor] : index_.tensors) {
      for (const TensorFlowPiece& piece : tensor.pieces) shards[piece.shard].push_back(&piece);
    }
    for (const auto& [shard, pieces] : shards) {
      CONVOY_RETURN_IF_ERROR(OpenShard(shard));
      uint64_t total = 0;
      for (const TensorFlowPiece* piece : pieces) {
        total += piece->size;
        if (const uint64_t needed = std::max(total, piece->offset + piece->size);
            needed > file_->size()) {
          return absl::DataLossError(absl::StrCat(ShardPath(shard), " is cut off: it has ",
                                                  file_->size(), " bytes, and its index calls for ",
                                                  needed, " or more"));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadStep() {
    const auto found = contents_.tensors.find("global_step");
    if (found == contents_.tensors.end()) return absl::OkStatus();
    if (found->second == TensorSpec{DType::kI64, {}}) return ReadStepAs<int64_t>(found->first);
    if (found->second == TensorSpec{DType::kI32, {}}) return ReadStepAs<int32_t>(found->first);
    return absl::OkStatus();
  }

  template <typename Integer>
  absl::Status ReadStepAs(const std::string& name) {
    Integer step = 0;
    CONVOY_RETURN_IF_ERROR(Read(name, TensorView(step).bytes()));
    contents_.step = step;
    return absl::OkStatus();
  }

  // Calls `consume` for each piece of a tensor, and then verifies the piece's checksum. `consume`
  // must read the piece to its end.
  absl::Status ReadPieces(
      const std::string& name,
      absl::FunctionRef<absl::Status(ChecksummedReader&, const TensorFlowPiece&)> consume) {
    for (const TensorFlowPiece& piece : index_.tensors.at(name).pieces) {
      CONVOY_RETURN_IF_ERROR(OpenShard(piece.shard));
      ChecksummedReader reader(*file_, piece.offset, piece.size);
      absl::Status status = consume(reader, piece);
      if (!status.ok() && !absl::IsOutOfRange(status)) return status;
      if (!status.ok() || Masked(reader.crc32c()) != piece.masked_crc32c) {
        return absl::DataLossError(absl::StrCat(ShardPath(piece.shard), " is corrupt: the ",
                                                piece.size, " bytes of '", name, "' at offset ",
                                                piece.offset, " do not match their checksum"));
      }
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<FileSystem> files_;
  Contents contents_;
  const TensorFlowIndex index_;
  std::unique_ptr<ReadableFile> file_;
  int open_shard_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSource>> OpenTensorFlowCheckpoint(
    std::shared_ptr<FileSystem> files, const std::filesystem::path& prefix) {
  return TensorFlowSource::Open(std::move(files), prefix);
}

}  // namespace convoy

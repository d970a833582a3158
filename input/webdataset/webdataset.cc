#include "convoy/input/webdataset.h"

#include <optional>
#include <utility>

#include "core/internal/macros.h"
#include "input/check_range.h"
#include "input/webdataset/sample_reader.h"
#include "input/webdataset/shard_listing.h"

namespace convoy {
namespace {

// What the readers of a data set refer to.
struct ListedDataset {
  static absl::StatusOr<ListedDataset> Of(const WebDataset& options) {
    CONVOY_RETURN_IF_ERROR(CheckRange("max_sample_bytes", options.max_sample_bytes, 1));
    CONVOY_ASSIGN_OR_RETURN(std::vector<ListedShard> shards, ListShards(options.patterns));
    return ListedDataset{options, std::move(shards)};
  }

  WebDataset options;
  std::vector<ListedShard> shards;
};

}  // namespace

SourceOr<WebSample> WebDataset::MakeSource(const SourceOptions& options) const {
  CONVOY_ASSIGN_OR_RETURN(ListedDataset listed, ListedDataset::Of(*this));
  const auto data = std::make_shared<const ListedDataset>(std::move(listed));
  Shards<WebSample> shards{.mixing = mixing};
  for (const ListedShard& shard : data->shards)
    shards.files.push_back({shard.name, shard.object.size});
  shards.open = [data](const ShardToOpen& shard) {
    return std::make_unique<WebSampleReader>(data->shards[shard.number], data->options, shard.stop);
  };
  // The fingerprint is of all shards, and costs no more than one of this rank's would.
  shards.content = [data](const std::vector<ListedFile>& /*own*/) {
    return FingerprintOfShards(data->shards);
  };
  return MakeShardedSource(shards, options);
}

struct WebDatasetReader::State {
  absl::StatusOr<WebSample> Next() {
    for (; shard < data.shards.size(); ++shard, reader.reset()) {
      if (!reader) reader.emplace(data.shards[shard], data.options, never);
      memory.Clear();
      absl::StatusOr<WebSample> sample = reader->Next(memory);
      damage.Add(std::exchange(reader->damage(), {}));
      if (sample.ok() || !IsEndOfInput(sample.status())) return sample;
    }
    return EndOfInput();
  }

  ListedDataset data;
  const std::atomic<bool> never = false;
  size_t shard = 0;
  std::optional<WebSampleReader> reader;
  SampleMemory memory;
  Damage damage;
  absl::Status error;
};

absl::StatusOr<WebDatasetReader> WebDatasetReader::Open(const WebDataset& data) {
  auto state = std::make_unique<State>();
  CONVOY_ASSIGN_OR_RETURN(state->data, ListedDataset::Of(data));
  return WebDatasetReader(std::move(state));
}

WebDatasetReader::WebDatasetReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
WebDatasetReader::WebDatasetReader(WebDatasetReader&&) noexcept = default;
WebDatasetReader& WebDatasetReader::operator=(WebDatasetReader&&) noexcept = default;
WebDatasetReader::~WebDatasetReader() = default;

absl::StatusOr<WebSample> WebDatasetReader::Next() {
  CONVOY_RETURN_IF_ERROR(state_->error);
  absl::StatusOr<WebSample> sample = state_->Next();
  state_->error = sample.status();
  return sample;
}

void WebDatasetReader::Rewind() {
  state_->reader.reset();
  state_->shard = 0;
  state_->damage = {};
  state_->error = absl::OkStatus();
}

const Damage& WebDatasetReader::damage() const { return state_->damage; }

}  // namespace convoy

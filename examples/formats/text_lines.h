// The input format of docs/input.md, whose samples are the lines of text files.
#pragma once

#include <fstream>

#include "convoy/input/shards.h"

struct Line {
  absl::string_view text;
  uint64_t seed = 0;
};

class LineReader : public convoy::ShardReader<Line> {
 public:
  explicit LineReader(const std::string& path) : path_(path), file_(path) {}

  absl::StatusOr<Line> Next(convoy::SampleMemory& memory) override {
    if (!std::getline(file_, line_)) {
      return file_.eof() ? convoy::EndOfInput() : absl::DataLossError("Cannot read " + path_);
    }
    if (line_.ends_with('\r')) line_.pop_back();
    return Line{.text = memory.Copy(line_)};
  }

 private:
  std::string path_, line_;
  std::ifstream file_;
};

struct TextLines {
  using Sample = Line;

  std::vector<std::string> patterns;
  convoy::ShardMixing mixing;

  convoy::SourceOr<Line> MakeSource(const convoy::SourceOptions& options) const {
    const auto open = [](const auto& shard) { return std::make_unique<LineReader>(shard.path); };
    return convoy::MakeShardedSource<Line>(
        {.files = convoy::ListFiles(patterns).value(), .open = open, .mixing = mixing}, options);
  }
};

#include "tests/input/tar_shards.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>
#include <zstd.h>

#include <memory>
#include <random>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace convoy::test {

std::string Tar(const std::vector<std::pair<std::string, std::string>>& files) {
  std::string tar;
  const auto append = [](archive* /*archive*/, void* to, const void* data, size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  archive_write_set_format_ustar(writer.get());
  archive_write_set_bytes_per_block(writer.get(), 0);
  EXPECT_EQ(archive_write_open(writer.get(), &tar, nullptr, append, nullptr), ARCHIVE_OK);
  for (const auto& [name, content] : files) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(content));
    EXPECT_EQ(archive_write_header(writer.get(), entry), ARCHIVE_OK);
    archive_write_data(writer.get(), content.data(), content.size());
    archive_entry_free(entry);
  }
  EXPECT_EQ(archive_write_close(writer.get()), ARCHIVE_OK);
  return tar;
}

std::string TarOfNumbers(int first, int count, int bytes) {
  std::minstd_rand random(first + 1);
  std::vector<std::pair<std::string, std::string>> files;
  for (int key = first; key < first + count; ++key) {
    std::string noise(bytes, '\0');
    for (char& byte : noise) byte = static_cast<char>(random() >> 8);
    files.emplace_back(absl::StrCat(key, ".bin"), noise);
    files.emplace_back(absl::StrCat(key, ".cls"), absl::StrCat(key));
  }
  return Tar(files);
}

std::string Gzipped(const std::string& bytes) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + kWithGzipHeader, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Zstd(const std::string& bytes) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                   ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(
      ZSTD_compress2(context.get(), packed.data(), packed.size(), bytes.data(), bytes.size()));
  return packed;
}

std::string Describe(const WebSample& sample) {
  std::string text(sample.key);
  for (const WebSample::File& file : sample.files) {
    int64_t sum = 0;
    for (const char byte : file.bytes) sum += static_cast<unsigned char>(byte);
    absl::StrAppend(&text, " ", file.extension, "=", file.bytes.size(), ":", sum);
  }
  return text;
}

ReadSamples ReadAll(const WebDataset& data) {
  absl::StatusOr<WebDatasetReader> reader = WebDatasetReader::Open(data);
  if (!reader.ok()) return {.status = reader.status()};
  ReadSamples read;
  absl::StatusOr<WebSample> sample = reader->Next();
  for (; sample.ok(); sample = reader->Next()) {
    read.keys.emplace_back(sample->key);
    read.described.push_back(Describe(*sample));
  }
  EXPECT_EQ(reader->Next().status(), sample.status());
  if (!IsEndOfInput(sample.status())) read.status = sample.status();
  read.damage = reader->damage();
  return read;
}

}  // namespace convoy::test

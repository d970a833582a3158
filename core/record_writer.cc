#include "core/record_writer.h"

#include <bit>
#include <cstdint>
#include <span>

#include "core/crc32c.h"

namespace convoy {
namespace {

uint32_t Masked(uint32_t crc32c) { return std::rotr(crc32c, 15) + 0xA282EAD8U; }

template <typename Number>
std::string LittleEndian(Number number) {
  std::string bytes;
  for (size_t i = 0; i < sizeof(Number); ++i) bytes.push_back(static_cast<char>(number >> (8 * i)));
  return bytes;
}

void AppendWithChecksum(std::string& out, absl::string_view bytes) {
  out.append(bytes.data(), bytes.size());
  out += LittleEndian(Masked(Crc32c(std::as_bytes(std::span(bytes.data(), bytes.size())))));
}

}  // namespace

void AppendRecord(std::string& out, absl::string_view payload) {
  AppendWithChecksum(out, LittleEndian<uint64_t>(payload.size()));
  AppendWithChecksum(out, payload);
}

}  // namespace convoy

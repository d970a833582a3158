#include "core/internal/record_framing.h"

#include <bit>
#include <cstdint>
#include <span>

#include "core/internal/crc32c.h"

namespace convoy {
namespace {

template <typename Number>
std::string LittleEndian(Number number) {
  std::string bytes;
  for (size_t i = 0; i < sizeof(Number); ++i) bytes.push_back(static_cast<char>(number >> (8 * i)));
  return bytes;
}

void AppendWithChecksum(std::string& out, absl::string_view bytes) {
  out.append(bytes.data(), bytes.size());
  out += LittleEndian(MaskedCrc32c(bytes));
}

}  // namespace

uint32_t MaskedCrc32c(absl::string_view bytes) {
  return std::rotr(Crc32c(std::as_bytes(std::span(bytes.data(), bytes.size()))), 15) + 0xA282EAD8U;
}

void AppendRecord(std::string& out, absl::string_view payload) {
  AppendWithChecksum(out, LittleEndian<uint64_t>(payload.size()));
  AppendWithChecksum(out, payload);
}

}  // namespace convoy

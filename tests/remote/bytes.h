// Contents for the objects of these tests, and a way to read them back.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "convoy/remote/objects.h"
#include "core/internal/macros.h"
#include "core/internal/mix.h"

namespace convoy::test {

// No stretch of the result repeats, so bytes from a wrong offset show.
inline std::string Noise(size_t size, uint64_t seed = 0) {
  std::string bytes;
  bytes.reserve(size + sizeof(uint64_t));
  while (bytes.size() < size) {
    const uint64_t word = Mix(seed, bytes.size());
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

inline absl::StatusOr<std::string> ReadBytes(ObjectReader& reader, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  CONVOY_ASSIGN_OR_RETURN(const size_t count,
                          reader.ReadAt(offset, std::as_writable_bytes(std::span(bytes))));
  bytes.resize(count);
  return bytes;
}

inline absl::StatusOr<std::string> ReadObject(const std::string& location,
                                              const RemoteOptions& options = {}) {
  CONVOY_ASSIGN_OR_RETURN(const ObjectInfo object, StatObject(location, options));
  CONVOY_ASSIGN_OR_RETURN(const auto reader, ObjectReader::Open(object, options));
  return ReadBytes(*reader, 0, object.size + 1);
}

}  // namespace convoy::test

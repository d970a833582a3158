// Lets a resumed run notice that its data has changed, where convoy does not read the data itself:
// with a Sampler, or a pipeline over Indices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// A checksum of data, which is the same on every platform. Adding runs at gigabytes a second; of
// data that is too large for that, add evenly spread parts. Not thread-safe.
class Fingerprint {
 public:
  // Only the bytes and their order count, and not how they are divided among the calls.
  Fingerprint& Add(std::span<const std::byte> bytes);

  // 0 as long as no byte has been added.
  uint64_t value() const { return (size_ << 32) | checksum_; }

 private:
  uint64_t size_ = 0;
  uint32_t checksum_ = 0;
};

// Saves the fingerprint in every checkpoint, as "optional/NAME". A run that resumes with another
// one logs a warning that names the data, and goes on from its saved position. A fingerprint of no
// bytes is never compared. Every rank calls it, each for the data that it holds.
void AddDataFingerprint(Scaffold& scaffold, const std::string& name,
                        const Fingerprint& fingerprint);

}  // namespace convoy

// Lets a resumed run detect that its data set has changed. Use it where convoy does not read the
// data itself: with a Sampler, or with a pipeline over Indices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

// A checksum of data, which is the same on every platform. It processes gigabytes a second; for
// data that is too large for that, add evenly spaced parts. Not thread-safe.
class Fingerprint {
 public:
  // Appends bytes to the data. How the bytes are divided among calls does not affect the result.
  Fingerprint& Add(std::span<const std::byte> bytes);

  // The fingerprint of the bytes added so far, or 0 if there are none.
  uint64_t value() const { return (size_ << 32) | checksum_; }

 private:
  uint64_t size_ = 0;
  uint32_t checksum_ = 0;
};

// Saves the fingerprint in every checkpoint, as "optional/NAME". A run that resumes with a
// different one logs a warning that names the data, and continues from its saved position. An empty
// fingerprint is never compared. Every rank calls it, for the data that it holds.
void AddDataFingerprint(Scaffold& scaffold, const std::string& name,
                        const Fingerprint& fingerprint);

}  // namespace convoy

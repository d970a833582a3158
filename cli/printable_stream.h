#pragma once

#include <ostream>
#include <streambuf>
#include <string>

namespace convoy {

// While this exists, all that is written to a stream passes through PrintableLines. The `convoy`
// command has one on std::cout and one on std::cerr, so no tool has to escape what it prints.
// Not thread-safe.
class PrintableStream final : private std::streambuf {
 public:
  explicit PrintableStream(std::ostream& stream) : stream_(stream), target_(stream.rdbuf(this)) {}
  PrintableStream(const PrintableStream&) = delete;
  PrintableStream& operator=(const PrintableStream&) = delete;
  ~PrintableStream() override;

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override;
  int_type overflow(int_type byte) override;
  int sync() override;
  bool PassOn();

  std::ostream& stream_;
  std::streambuf* const target_;
  // Waits for the end of the line, since the bytes of one character may come in several writes.
  std::string pending_;
};

}  // namespace convoy

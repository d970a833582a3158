// Keeps control characters in untrusted names and messages from reaching the user's terminal.
#pragma once

#include <ostream>
#include <streambuf>
#include <string>

namespace convoy {

// While this object lives, everything written to the stream passes through PrintableLines. The
// `convoy` command puts one on std::cout and one on std::cerr, so no subcommand has to escape what
// it prints. Not thread-safe.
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
  // Holds text until the end of the line, since one character's bytes may come in several writes.
  std::string pending_;
};

}  // namespace convoy

#include "cli/printable_stream.h"

#include <utility>

#include "core/internal/printable.h"

namespace convoy {

PrintableStream::~PrintableStream() {
  PassOn();
  stream_.rdbuf(target_);
}

std::streamsize PrintableStream::xsputn(const char* bytes, std::streamsize count) {
  pending_.append(bytes, count);
  return !pending_.ends_with('\n') || PassOn() ? count : 0;
}

PrintableStream::int_type PrintableStream::overflow(int_type byte) {
  if (byte == traits_type::eof()) return traits_type::not_eof(byte);
  const char character = traits_type::to_char_type(byte);
  return xsputn(&character, 1) == 1 ? byte : traits_type::eof();
}

int PrintableStream::sync() { return PassOn() ? target_->pubsync() : -1; }

bool PrintableStream::PassOn() {
  const std::string text = PrintableLines(std::exchange(pending_, {}));
  return target_->sputn(text.data(), std::ssize(text)) == std::ssize(text);
}

}  // namespace convoy

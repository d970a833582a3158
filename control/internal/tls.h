// TLS 1.3 between two holders of a pre-shared key, without certificates. OpenSSL does the work, on
// bytes in memory: the caller owns the socket, so nothing here waits or can raise SIGPIPE.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// This is the type that OpenSSL calls SSL. Only tls.cc includes the headers that define it.
struct ssl_st;

namespace convoy {

// The settings and the key that any number of connections share.
class TlsContext {
 public:
  static constexpr size_t kKeyDigits = 64;

  // Returns 256 random bits, as hexadecimal digits.
  static absl::StatusOr<std::string> MakeKey();

  // `key` must come from MakeKey, in this process or another.
  static absl::StatusOr<TlsContext> Create(absl::string_view key);

 private:
  friend class TlsConnection;
  struct Shared;

  explicit TlsContext(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  std::shared_ptr<Shared> shared_;
};

// One end of a TLS connection. Each call appends to `wire` the bytes that must be sent to the peer.
// After an error, every call does nothing. Not thread-safe.
class TlsConnection {
 public:
  enum class Role { kClient, kServer };

  TlsConnection(TlsContext context, Role role);

  // Takes the next bytes from the peer. They advance the handshake, and after it they are decrypted
  // and appended to `plain`. A client begins the handshake with a call that has no bytes.
  void Read(absl::string_view received, std::string& plain, std::string& wire);

  // Encrypts `plain`. Calling this before the connection is established makes the connection fail.
  void Write(absl::string_view plain, std::string& wire);

  // Whether the handshake is complete, which proves that the peer has the key.
  bool established() const { return established_; }
  // Whether the peer's first message was made with the key. That does not prove that the peer has
  // the key, since the message may be a replay.
  bool began_with_key() const;
  // Whether the connection has failed, for example because the peer lacks the key, does not speak
  // TLS, or had its bytes altered in transit.
  bool failed() const { return failed_; }

 private:
  bool Succeeded(int result);
  void TakeOutput(std::string& wire);

  TlsContext context_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool established_ = false;
  bool failed_ = false;
};

}  // namespace convoy

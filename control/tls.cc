#include "control/internal/tls.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

using TlsKey = std::array<unsigned char, TlsContext::kKeyDigits / 2>;

// TLS sends the name of the key in the clear, so the name says nothing about the key.
constexpr absl::string_view kKeyName = "convoy";
// A pre-shared key is tied to the hash function of one cipher suite, which is given here by name
// and by number. Every implementation of TLS 1.3 must support this suite and this curve.
constexpr const char* kSuiteName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kSuiteNumber = {0x13, 0x01};
constexpr const char* kCurve = "P-256";

// By default OpenSSL frees its state in exit(), when the threads of a job may still be using it.
bool StartOpenSsl() { return OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1; }

absl::Status OpenSslError() {
  std::array<char, 256> reason{};
  ERR_error_string_n(ERR_get_error(), reason.data(), reason.size());
  ERR_clear_error();
  return absl::InternalError(
      absl::StrCat("OpenSSL cannot set up TLS 1.3 for the job's control channel: ", reason.data(),
                   ". Check OpenSSL's configuration file, and the variable OPENSSL_CONF."));
}

// OpenSSL takes an external key in the form of a session to resume. Returns null on failure.
SSL_SESSION* SessionFromKey(SSL* ssl) {
  const auto& key = *static_cast<const TlsKey*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
  const SSL_CIPHER* suite = SSL_CIPHER_find(ssl, kSuiteNumber.data());
  SSL_SESSION* session = SSL_SESSION_new();
  if (session != nullptr && suite != nullptr && SSL_SESSION_set_cipher(session, suite) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1 &&
      SSL_SESSION_set1_master_key(session, key.data(), key.size()) == 1) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

int OfferKey(SSL* ssl, const EVP_MD* /*hash*/, const unsigned char** name, size_t* name_size,
             SSL_SESSION** session) {
  *name = reinterpret_cast<const unsigned char*>(kKeyName.data());
  *name_size = kKeyName.size();
  *session = SessionFromKey(ssl);
  return *session != nullptr ? 1 : 0;
}

// There is only one key, so the name that the client sent is ignored. OpenSSL then checks that the
// client has the key.
int FindKey(SSL* ssl, const unsigned char* /*name*/, size_t /*name_size*/, SSL_SESSION** session) {
  *session = SessionFromKey(ssl);
  return *session != nullptr ? 1 : 0;
}

}  // namespace

struct TlsContext::Shared {
  TlsKey key{};
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> settings{nullptr, SSL_CTX_free};
};

absl::StatusOr<std::string> TlsContext::MakeKey() {
  TlsKey key;
  if (!StartOpenSsl() || RAND_priv_bytes(key.data(), key.size()) != 1) return OpenSslError();
  return absl::BytesToHexString({reinterpret_cast<const char*>(key.data()), key.size()});
}

absl::StatusOr<TlsContext> TlsContext::Create(absl::string_view key) {
  if (!StartOpenSsl()) return OpenSslError();
  auto shared = std::make_shared<Shared>();
  size_t size = 0;
  if (OPENSSL_hexstr2buf_ex(shared->key.data(), shared->key.size(), &size, std::string(key).c_str(),
                            '\0') != 1 ||
      size != shared->key.size()) {
    ERR_clear_error();
    return absl::InvalidArgumentError("The key of the job's control channel is malformed.");
  }
  shared->settings.reset(SSL_CTX_new(TLS_method()));
  SSL_CTX* settings = shared->settings.get();
  if (settings == nullptr || SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_max_proto_version(settings, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(settings, kSuiteName) != 1 ||
      SSL_CTX_set1_groups_list(settings, kCurve) != 1 ||
      SSL_CTX_set_num_tickets(settings, 0) != 1 ||
      SSL_CTX_set_app_data(settings, &shared->key) != 1) {
    return OpenSslError();
  }
  SSL_CTX_set_psk_use_session_callback(settings, OfferKey);
  SSL_CTX_set_psk_find_session_callback(settings, FindKey);
  SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
  // Free the buffers of idle connections, since a hub may have thousands.
  SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS);
  return TlsContext(std::move(shared));
}

TlsConnection::TlsConnection(TlsContext context, Role role)
    : context_(std::move(context)), ssl_(SSL_new(context_.shared_->settings.get()), SSL_free) {
  SSL* ssl = ssl_.get();
  if (ssl != nullptr) SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  failed_ = ssl == nullptr || SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr;
  if (failed_) return;
  if (role == Role::kServer) {
    SSL_set_accept_state(ssl);
  } else {
    SSL_set_connect_state(ssl);
    // A server could ignore the key and present a certificate instead. No certificate is trusted,
    // so verification rejects such a server.
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  }
}

void TlsConnection::Read(absl::string_view received, std::string& plain, std::string& wire) {
  if (failed_) return;
  ERR_clear_error();  // Otherwise SSL_get_error could report an earlier error of this thread.
  size_t count = 0;
  failed_ = !received.empty() &&
            BIO_write_ex(SSL_get_rbio(ssl_.get()), received.data(), received.size(), &count) != 1;
  if (!failed_ && !established_ && Succeeded(SSL_do_handshake(ssl_.get()))) {
    established_ = began_with_key();
    failed_ = !established_;
  }
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> buffer;
  while (!failed_ && established_ &&
         Succeeded(SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &count))) {
    plain.append(buffer.data(), count);
  }
  TakeOutput(wire);
}

void TlsConnection::Write(absl::string_view plain, std::string& wire) {
  failed_ |= !established_;
  if (failed_) return;
  ERR_clear_error();
  size_t count = 0;
  failed_ = !Succeeded(SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &count));
  TakeOutput(wire);
}

bool TlsConnection::began_with_key() const {
  return !failed_ && SSL_session_reused(ssl_.get()) == 1;
}

// A call that only needs more bytes from the peer has neither succeeded nor failed.
bool TlsConnection::Succeeded(int result) {
  if (result == 1) return true;
  failed_ = SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ;
  ERR_clear_error();  // The program may use OpenSSL on this thread too.
  return false;
}

void TlsConnection::TakeOutput(std::string& wire) {
  BIO* output = SSL_get_wbio(ssl_.get());
  const size_t pending = BIO_ctrl_pending(output);
  if (pending == 0) return;
  wire.resize(wire.size() + pending);
  size_t count = 0;
  failed_ |= BIO_read_ex(output, &wire[wire.size() - pending], pending, &count) != 1;
}

}  // namespace convoy

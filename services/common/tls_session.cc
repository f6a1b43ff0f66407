#include "services/common/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <cstddef>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// For TLS 1.2. Those of TLS 1.3 all have forward secrecy and authenticated encryption.
constexpr const char* kCiphers = "ECDHE+AESGCM:ECDHE+CHACHA20";
// Of the protocol's own replies, which a client could provoke without ever reading them.
constexpr size_t kMaxUnsentBytes = 1 << 20;

// OpenSSL calls this for each step of its check of the client's chain.
int AlsoAcceptOwnCertificate(int passed, X509_STORE_CTX* check) {
  const auto* ssl =
      static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
  if (passed == 1) return 1;
  return X509_cmp(X509_STORE_CTX_get0_cert(check), SSL_CTX_get0_certificate(SSL_get_SSL_CTX(ssl))) == 0;
}

}  // namespace

TlsSession::TlsSession(const TlsMaterial& material, bool client_is_local)
    : ssl_(SSL_new(material.context.get()), SSL_free) {
  SSL* const ssl = ssl_.get();
  CHECK(ssl != nullptr) << TakeOpenSslError();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl);
  SSL_set_min_proto_version(ssl, TLS1_2_VERSION);
  SSL_set_cipher_list(ssl, kCiphers);
  // Most connections are waiting for a token, and need no buffer meanwhile.
  SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  // No session is resumed, so that each connection's certificate is checked against today's date and CAs.
  SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_set_num_tickets(ssl, 0);
  SSL_set_not_resumable_session_callback(ssl, [](SSL* /*ssl*/, int /*forward_secure*/) { return 1; });
  if (!material.pem.authorities.empty()) {
    SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                   client_is_local ? AlsoAcceptOwnCertificate : nullptr);
  }
}

absl::Status TlsSession::Receive(std::string_view bytes, std::string& plaintext) {
  if (bytes.empty()) return absl::OkStatus();
  if (!std::exchange(heard_, true) && bytes.front() != SSL3_RT_HANDSHAKE) {
    return InvalidArgument("the client does not speak TLS");
  }
  SSL* const ssl = ssl_.get();
  ERR_clear_error();
  BIO_write(SSL_get_rbio(ssl), bytes.data(), static_cast<int>(bytes.size()));
  if (!established_) {
    if (const int result = SSL_do_handshake(ssl); result != 1) return Failure(result);
    established_ = true;
  }
  std::array<char, kRecordBytes> record;
  while (true) {
    const int size = SSL_read(ssl, record.data(), record.size());
    if (size <= 0) return Failure(size);
    plaintext.append(record.data(), size);
  }
}

std::string TlsSession::Send(std::string_view plaintext) {
  std::string bytes;
  MoveOutputTo(bytes);
  // A record at a time, since OpenSSL's buffer never shrinks.
  for (size_t offset = 0; offset < plaintext.size(); offset += kRecordBytes) {
    const std::string_view record = plaintext.substr(offset, kRecordBytes);
    // Writing to memory fails only in a session that has failed, whose client will give up.
    if (SSL_write(ssl_.get(), record.data(), static_cast<int>(record.size())) <= 0) break;
    MoveOutputTo(bytes);
  }
  return bytes;
}

std::string TlsSession::Finish() {
  if (established_) SSL_shutdown(ssl_.get());
  return Send();
}

// Ok if the call only needs more input.
absl::Status TlsSession::Failure(int result) const {
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_ZERO_RETURN) return absl::CancelledError("the client ended the session");
  if (error == SSL_ERROR_WANT_READ) {
    if (BIO_ctrl_pending(SSL_get_wbio(ssl_.get())) <= kMaxUnsentBytes) return absl::OkStatus();
    return absl::ResourceExhaustedError("the client has stopped reading");
  }
  std::string reason = TakeOpenSslError();
  if (const auto verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    absl::StrAppend(&reason, ": ", X509_verify_cert_error_string(verdict));
  }
  return absl::UnauthenticatedError(reason);
}

void TlsSession::MoveOutputTo(std::string& bytes) {
  BIO* const output = SSL_get_wbio(ssl_.get());
  const size_t size = BIO_ctrl_pending(output);
  if (size == 0) return;
  bytes.resize(bytes.size() + size);
  BIO_read(output, bytes.data() + bytes.size() - size, static_cast<int>(size));
}

}  // namespace baton

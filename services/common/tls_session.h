// The server's side of one TLS connection, as a filter with no I/O: its owner moves the bytes, so that
// plaintext and TLS share one socket loop.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "services/common/tls_material.h"

struct ssl_st;  // OpenSSL's SSL.

namespace baton {

class TlsSession {
 public:
  // With authorities in `material`, the client must show a certificate that one of them has signed. One on
  // this machine may instead show the server's own, which proves that it can read the server's key: that is
  // how `baton serve` and an exec probe get in.
  TlsSession(const TlsMaterial& material, bool client_is_local);

  // Whether the handshake has succeeded.
  bool established() const { return established_; }

  // Takes bytes from the wire, and appends what they held to `plaintext`. Any error ends the session. It is
  // InvalidArgument if the client does not speak TLS at all, and Cancelled if it has said goodbye.
  absl::Status Receive(std::string_view bytes, std::string& plaintext);

  // Returns the next bytes for the wire: whatever the protocol itself has to say, even after an error, and
  // then `plaintext`, which must be empty until the session is established.
  std::string Send(std::string_view plaintext = {});

  // The last bytes for the wire, by which the client can tell the end from a cut.
  std::string Finish();

 private:
  absl::Status Failure(int result) const;
  void MoveOutputTo(std::string& bytes);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool heard_ = false;
  bool established_ = false;
};

}  // namespace baton

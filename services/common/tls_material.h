// Reads one party's TLS files, and finds out whether they can be used.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/common/tls_files.h"

struct ssl_ctx_st;  // OpenSSL's SSL_CTX.

namespace baton {

// What errors call each file.
struct TlsFileNames {
  std::string_view certificate = "the certificate file";
  std::string_view key = "the key file";
  std::string_view authorities = "the CA file";
};

// "name 'path'".
std::string Describe(std::string_view name, std::string_view path);

// The text of the files. `authorities` is empty if there is no such file.
struct TlsPem {
  std::string certificate;
  std::string key;
  std::string authorities;

  bool operator==(const TlsPem&) const = default;
};

// A certificate that was valid when it was loaded, with its key.
struct TlsMaterial {
  TlsPem pem;
  absl::Time expiry;
  // Holds the certificate, its chain, its key and the authorities, and is never changed.
  std::shared_ptr<ssl_ctx_st> context;
};

absl::StatusOr<TlsPem> ReadTlsPem(const TlsFiles& files, const TlsFileNames& names = {});
absl::StatusOr<TlsMaterial> LoadTlsMaterial(const TlsFiles& files, const TlsFileNames& names = {});
absl::Status CheckAuthorities(std::string_view name, const std::string& path);

// Whether a party with the same authorities would accept the certificate now, from a client and a server.
absl::Status VerifyAsOwnPeer(const TlsMaterial& material);

// The reason for OpenSSL's first error on this thread. Clears them all.
std::string TakeOpenSslError();

}  // namespace baton

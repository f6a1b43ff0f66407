#include "services/common/tls_material.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/status.h"

namespace baton {
namespace {

// Many times the bundle of all public CAs.
constexpr uintmax_t kMaxFileBytes = 4 << 20;

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, decltype([](T* object) { kFree(object); })>;
using Certificate = Owned<X509, X509_free>;
using Reader = Owned<BIO, BIO_free>;

Reader NewReader(const std::string& text) {
  return Reader(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// OpenSSL would otherwise ask on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

absl::StatusOr<std::string> ReadPemFile(std::string_view name, const std::string& path) {
  const std::string file = Describe(name, path);
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) return InvalidArgument("cannot read ", file, ": ", error.message());
  // A pipe could not be read again for a reload.
  if (!std::filesystem::is_regular_file(status)) return InvalidArgument(file, " is not a regular file");
  if (const uintmax_t size = std::filesystem::file_size(path, error); !error && size > kMaxFileBytes) {
    return InvalidArgument(file, " has ", HumanBytes(size), " but a PEM file may have at most ",
                           HumanBytes(kMaxFileBytes));
  }
  absl::StatusOr<std::string> text = ReadTextFile(path);
  return text.ok() ? text : WithContext(text.status(), name);
}

// Never empty. Blocks of other kinds, such as a key, are skipped.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem, std::string_view file) {
  const Reader reader = NewReader(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string reason = TakeOpenSslError();
  if (!at_end) return InvalidArgument(file, " holds a damaged certificate: ", reason);
  if (certificates.empty()) {
    return InvalidArgument(file, " holds no PEM certificate; one starts with -----BEGIN CERTIFICATE-----");
  }
  return certificates;
}

absl::Time ToTime(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

std::string Show(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

// Returns when the first certificate expires.
absl::StatusOr<absl::Time> UseChain(SSL_CTX* context, const std::string& pem, std::string_view file) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Certificate> chain, ParseCertificates(pem, file));
  X509* const own = chain.front().get();
  const absl::Time start = ToTime(X509_get0_notBefore(own));
  const absl::Time expiry = ToTime(X509_get0_notAfter(own));
  if (absl::Now() > expiry) return InvalidArgument(file, " expired at ", Show(expiry), "; renew it");
  if (absl::Now() < start) {
    return InvalidArgument(file, " is not valid until ", Show(start), "; check this machine's clock");
  }
  for (const Certificate& certificate : chain) {
    const bool used = certificate.get() == own ? SSL_CTX_use_certificate(context, own) == 1
                                               : SSL_CTX_add1_chain_cert(context, certificate.get()) == 1;
    if (!used) return InvalidArgument(file, " cannot be used: ", TakeOpenSslError());
  }
  return expiry;
}

absl::Status UseKey(SSL_CTX* context, const std::string& pem, std::string_view file,
                    std::string_view certificate_file) {
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(NewReader(pem).get(), nullptr, NoPassword, nullptr));
  const bool matches = key && X509_check_private_key(SSL_CTX_get0_certificate(context), key.get()) == 1;
  ERR_clear_error();
  if (!key && absl::StrContains(pem, "ENCRYPTED")) {
    return InvalidArgument(file, " is encrypted; remove its password with `openssl pkey`");
  }
  if (!key) return InvalidArgument(file, " holds no PEM private key");
  if (!matches)
    return InvalidArgument(file, " is not the key of the first certificate in ", certificate_file);
  if (SSL_CTX_use_PrivateKey(context, key.get()) == 1) return absl::OkStatus();
  return InvalidArgument(file, " cannot be used: ", TakeOpenSslError());
}

absl::Status UseAuthorities(SSL_CTX* context, const std::string& pem, std::string_view file) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Certificate> authorities, ParseCertificates(pem, file));
  for (const Certificate& authority : authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) != 1) {
      return InvalidArgument(file, " cannot be used: ", TakeOpenSslError());
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string Describe(std::string_view name, std::string_view path) {
  return absl::StrCat(name, " '", path, "'");
}

absl::StatusOr<TlsPem> ReadTlsPem(const TlsFiles& files, const TlsFileNames& names) {
  TlsPem pem;
  ABSL_ASSIGN_OR_RETURN(pem.certificate, ReadPemFile(names.certificate, files.certificate));
  ABSL_ASSIGN_OR_RETURN(pem.key, ReadPemFile(names.key, files.key));
  if (!files.authorities.empty()) {
    ABSL_ASSIGN_OR_RETURN(pem.authorities, ReadPemFile(names.authorities, files.authorities));
  }
  return pem;
}

absl::StatusOr<TlsMaterial> LoadTlsMaterial(const TlsFiles& files, const TlsFileNames& names) {
  TlsMaterial material;
  ABSL_ASSIGN_OR_RETURN(material.pem, ReadTlsPem(files, names));
  ERR_clear_error();
  material.context = {SSL_CTX_new(TLS_server_method()), SSL_CTX_free};
  SSL_CTX* const context = material.context.get();
  if (context == nullptr) return absl::InternalError("cannot start OpenSSL: " + TakeOpenSslError());

  const std::string certificate_file = Describe(names.certificate, files.certificate);
  ABSL_ASSIGN_OR_RETURN(material.expiry, UseChain(context, material.pem.certificate, certificate_file));
  ABSL_RETURN_IF_ERROR(UseKey(context, material.pem.key, Describe(names.key, files.key), certificate_file));
  if (!files.authorities.empty()) {
    ABSL_RETURN_IF_ERROR(
        UseAuthorities(context, material.pem.authorities, Describe(names.authorities, files.authorities)));
  }
  return material;
}

absl::Status CheckAuthorities(std::string_view name, const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string pem, ReadPemFile(name, path));
  return ParseCertificates(pem, Describe(name, path)).status();
}

absl::Status VerifyAsOwnPeer(const TlsMaterial& material) {
  SSL_CTX* const context = material.context.get();
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, static_cast<void*>(&chain));
  for (const int purpose : {X509_PURPOSE_SSL_CLIENT, X509_PURPOSE_SSL_SERVER}) {
    const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
    X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context), SSL_CTX_get0_certificate(context),
                        chain);
    X509_STORE_CTX_set_purpose(check.get(), purpose);
    if (X509_verify_cert(check.get()) == 1) continue;
    ERR_clear_error();
    const int error = X509_STORE_CTX_get_error(check.get());
    return absl::UnauthenticatedError(error == X509_V_ERR_INVALID_PURPOSE
                                          ? "its extended key usage needs both serverAuth and clientAuth"
                                          : X509_verify_cert_error_string(error));
  }
  return absl::OkStatus();
}

std::string TakeOpenSslError() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "unknown error" : reason;
}

}  // namespace baton

#include "base/sha256.h"

#include <openssl/evp.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace baton {

Sha256::Sha256() : context_(EVP_MD_CTX_new()) {
  // Fetched once: OpenSSL otherwise looks the algorithm up under a lock on every use.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  CHECK_EQ(EVP_DigestInit_ex2(context_, algorithm, nullptr), 1);
}

Sha256::~Sha256() { EVP_MD_CTX_free(context_); }

Sha256& Sha256::Add(std::string_view bytes) {
  CHECK_EQ(EVP_DigestUpdate(context_, bytes.data(), bytes.size()), 1);
  return *this;
}

Sha256::Digest Sha256::Finish() {
  Digest digest;
  CHECK_EQ(EVP_DigestFinal_ex(context_, digest.data(), nullptr), 1);
  CHECK_EQ(EVP_DigestInit_ex2(context_, nullptr, nullptr), 1);
  return digest;
}

std::string Sha256::FinishHex() {
  const Digest digest = Finish();
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace baton

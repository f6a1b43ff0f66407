// Where one party's TLS material is. Every file is PEM.
#pragma once

#include <string>

namespace baton {

struct TlsFiles {
  std::string certificate;  // With its chain. Empty for no TLS.
  std::string key;
  std::string authorities;  // If set, the other party must show a certificate that one of these has signed.

  bool enabled() const { return !certificate.empty(); }
};

}  // namespace baton

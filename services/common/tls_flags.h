// The flags that turn TLS on, and the checks of their files at start-up. docs/security.md is the manual.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "services/common/flags.h"
#include "services/common/tls_files.h"

namespace baton {

// vLLM's --ssl-* flags, for the ports that clients use. These functions add to the current section.
void AddClientTlsFlags(FlagSet& flags, TlsFiles& files);
// --cluster-tls-*, for mutual TLS between routers and workers.
void AddClusterTlsFlags(FlagSet& flags, TlsFiles& files);
// --ca-cert, --client-cert and --client-key, for a command that calls a router. The first may stand alone.
void AddCallerTlsFlags(FlagSet& flags, TlsFiles& files);

// Ok if none of the flags was given, or if they are complete and their files can be used now. An error names
// the flag and the file.
absl::Status CheckClientTls(const TlsFiles& files);
absl::Status CheckClusterTls(const TlsFiles& files);
absl::Status CheckCallerTls(const TlsFiles& files, std::string_view url);

// What to add to a caller's `error` from OpenSSL: "; ..." if the server refused its certificate, or nothing.
std::string_view AdviceOnTlsAlert(std::string_view error);

}  // namespace baton

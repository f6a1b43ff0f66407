#include "services/common/tls_grpc.h"

#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_certificate_verifier.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "services/common/tls_material.h"
#include "services/common/tls_watcher.h"

namespace baton {
namespace {

namespace tls = grpc::experimental;
using Provider = tls::InMemoryCertificateProvider;

void Update(Provider& provider, const TlsPem& pem) {
  absl::Status status = provider.UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{pem.key, pem.certificate}});
  if (!pem.authorities.empty()) status.Update(provider.UpdateRoot(pem.authorities));
  LOG_IF(ERROR, !status.ok()) << "gRPC cannot use the TLS files: " << status.message();
}

// gRPC's own file watcher would put a bad file to use, and then refuse every connection.
absl::StatusOr<std::shared_ptr<Provider>> ProviderFor(const TlsFiles& files) {
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<TlsWatcher*, std::shared_ptr<Provider>>> providers;
  ABSL_ASSIGN_OR_RETURN(TlsWatcher* const watcher, TlsWatcher::For(files));
  const std::scoped_lock lock(*mutex);
  std::shared_ptr<Provider>& provider = (*providers)[watcher];
  if (provider == nullptr) {
    provider = std::make_shared<Provider>();
    watcher->Subscribe([provider](const TlsMaterial& material) { Update(*provider, material.pem); });
  }
  return provider;
}

bool PeerHungUp(std::string_view error) {
  return absl::StrContains(error, "Socket closed") || absl::StrContains(error, "reset by peer") ||
         absl::StrContains(error, "Broken pipe");
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> NewServerCredentials(const TlsFiles& files) {
  if (!files.enabled()) return grpc::InsecureServerCredentials();
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Provider> provider, ProviderFor(files));
  ABSL_ASSIGN_OR_RETURN(auto options, tls::TlsServerCredentialsOptions::Create(provider));
  options.set_min_tls_version(grpc_tls_version::TLS1_2);
  if (!files.authorities.empty()) {
    options.set_root_certificate_provider(provider);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> NewClusterCredentials(const TlsFiles& files) {
  if (!files.enabled()) return grpc::InsecureChannelCredentials();
  // gRPC would fall back on the public CAs, and so accept any web site's certificate.
  if (files.authorities.empty()) return InvalidArgument("--cluster-tls-cert needs --cluster-tls-ca");
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Provider> provider, ProviderFor(files));
  tls::TlsChannelCredentialsOptions options;
  options.set_min_tls_version(grpc_tls_version::TLS1_2);
  options.set_identity_certificate_provider(provider);
  options.set_root_certificate_provider(provider);
  // The chain is still verified. This replaces only the check of the name, which comes after.
  options.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return tls::TlsCredentials(options);
}

// gRPC tells these cases apart only in its text. What is not recognised is passed on as it is.
absl::Status ExplainDialFailure(const absl::Status& status, const TlsFiles& cluster_tls) {
  const std::string_view text = status.message();
  if (!absl::StrContains(text, "failed to connect")) return status;
  if (!cluster_tls.enabled()) {
    if (!PeerHungUp(text)) return status;
    return {status.code(),
            absl::StrCat(text, "; if it has the --cluster-tls flags, this service needs them too")};
  }
  constexpr std::string_view kVerifyFailed = "certificate verify failed: ";
  if (const size_t found = text.find(kVerifyFailed); found != std::string_view::npos) {
    return absl::UnauthenticatedError(
        absl::StrCat("its certificate was refused (", text.substr(found + kVerifyFailed.size()),
                     "); it needs one that is valid now, for serverAuth and clientAuth, from a CA in ",
                     Describe("--cluster-tls-ca", cluster_tls.authorities)));
  }
  if (absl::StrContains(text, "wrong version number")) {
    return absl::UnauthenticatedError(
        "it does not speak TLS; was it started without the --cluster-tls flags?");
  }
  // In TLS 1.3 the client's side of the handshake succeeds first, and gRPC's server sends no alert.
  if (!PeerHungUp(text) || absl::StrContains(text, "Handshake read failed")) return status;
  return absl::UnauthenticatedError(absl::StrCat(
      "it hung up after the TLS handshake, which most likely means that it refuses our certificate; ",
      Describe("--cluster-tls-cert", cluster_tls.certificate),
      " must be valid now, for serverAuth and clientAuth, and from a CA in that worker's --cluster-tls-ca"));
}

}  // namespace baton

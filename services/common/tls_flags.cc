#include "services/common/tls_flags.h"

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "services/common/tls_material.h"

namespace baton {
namespace {

constexpr TlsFileNames kClientFlags = {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"};
constexpr TlsFileNames kClusterFlags = {"--cluster-tls-cert", "--cluster-tls-key", "--cluster-tls-ca"};
constexpr TlsFileNames kCallerFlags = {"--client-cert", "--client-key", "--ca-cert"};

bool NoneGiven(const TlsFiles& files) {
  return files.certificate.empty() && files.key.empty() && files.authorities.empty();
}

// An unset variable in a script must not turn TLS off.
void AddFile(FlagSet& flags, std::string_view name, std::string& path, std::string help) {
  flags.Add(std::string(name), &path, std::move(help)).Check([](std::string_view text) {
    return text.empty() ? InvalidArgument("must name a PEM file") : absl::OkStatus();
  });
}

// Its values are those of Python's ssl module. Flags are set in the order in which they were added, so this
// one sees --ssl-ca-certs. Each check owns its flag's target.
void AddCertReqs(FlagSet& flags, TlsFiles& files) {
  const auto value = std::make_shared<std::optional<int>>();
  const auto set_aside = std::make_shared<std::string>();  // For a later --ssl-cert-reqs 2.
  flags
      .Add("--ssl-cert-reqs", value.get(),
           "2 requires client certificates; 0 and 1 do not (default: 2 with --ssl-ca-certs)")
      .Range(0, 2)
      .Check([&files, value, set_aside](std::string_view /*text*/) {
        if (!files.authorities.empty()) *set_aside = files.authorities;
        files.authorities = *value == 2 ? *set_aside : "";
        return *value == 2 && set_aside->empty() ? InvalidArgument("needs --ssl-ca-certs") : absl::OkStatus();
      });
}

void AddRefresh(FlagSet& flags) {
  const auto value = std::make_shared<bool>(false);
  flags.Add("--enable-ssl-refresh", value.get(), "Has no effect: changed certificates are always reloaded")
      .Check([value](std::string_view /*text*/) {
        return *value ? absl::OkStatus() : InvalidArgument("changed certificates are always reloaded");
      });
}

// Names the first flag that was given, and the first that is missing.
absl::Status Incomplete(const TlsFiles& files, const TlsFileNames& flags, std::string_view advice) {
  const std::string given = !files.certificate.empty() ? Describe(flags.certificate, files.certificate)
                            : !files.key.empty()       ? Describe(flags.key, files.key)
                                                       : Describe(flags.authorities, files.authorities);
  const std::string_view missing = files.certificate.empty() ? flags.certificate
                                   : files.key.empty()       ? flags.key
                                                             : flags.authorities;
  return InvalidArgument(given, " needs ", missing, "; ", advice);
}

}  // namespace

void AddClientTlsFlags(FlagSet& flags, TlsFiles& files) {
  AddFile(flags, kClientFlags.certificate, files.certificate,
          "Serve HTTP and gRPC over TLS, with this certificate and its chain");
  AddFile(flags, kClientFlags.key, files.key, "The private key of --ssl-certfile");
  AddFile(flags, kClientFlags.authorities, files.authorities,
          "Require of clients a certificate that one of these CAs has signed");
  AddCertReqs(flags, files);
  AddRefresh(flags);
}

void AddClusterTlsFlags(FlagSet& flags, TlsFiles& files) {
  AddFile(flags, kClusterFlags.certificate, files.certificate,
          "Use mutual TLS with the other services, with this certificate and its chain");
  AddFile(flags, kClusterFlags.key, files.key, "The private key of --cluster-tls-cert");
  AddFile(flags, kClusterFlags.authorities, files.authorities,
          "The CAs that sign the cluster's certificates, and nothing else");
}

void AddCallerTlsFlags(FlagSet& flags, TlsFiles& files) {
  AddFile(flags, kCallerFlags.authorities, files.authorities,
          "The CAs to trust for an https:// address (default: the system's)");
  AddFile(flags, kCallerFlags.certificate, files.certificate, "A certificate, if the server requires one");
  AddFile(flags, kCallerFlags.key, files.key, "The private key of --client-cert");
}

absl::Status CheckClientTls(const TlsFiles& files) {
  if (NoneGiven(files)) return absl::OkStatus();
  if (files.certificate.empty() || files.key.empty()) {
    return Incomplete(files, kClientFlags, "give a certificate and its key, which may be in one file");
  }
  return LoadTlsMaterial(files, kClientFlags).status();
}

absl::Status CheckClusterTls(const TlsFiles& files) {
  if (NoneGiven(files)) return absl::OkStatus();
  if (files.certificate.empty() || files.key.empty() || files.authorities.empty()) {
    return Incomplete(files, kClusterFlags, "give all three --cluster-tls flags, or none");
  }
  ABSL_ASSIGN_OR_RETURN(const TlsMaterial material, LoadTlsMaterial(files, kClusterFlags));
  // Not an error: while a CA is being replaced, the peers may trust more than this service does.
  if (const absl::Status status = VerifyAsOwnPeer(material); !status.ok()) {
    LOG(WARNING) << "a service with " << Describe(kClusterFlags.authorities, files.authorities)
                 << " would refuse " << Describe(kClusterFlags.certificate, files.certificate) << ": "
                 << status.message();
  }
  return absl::OkStatus();
}

absl::Status CheckCallerTls(const TlsFiles& files, std::string_view url) {
  if (NoneGiven(files)) return absl::OkStatus();
  if (!absl::StartsWithIgnoreCase(url, "https://")) {
    return InvalidArgument("--ca-cert, --client-cert and --client-key need an https:// --url, not ", url);
  }
  if (files.certificate.empty() != files.key.empty()) return Incomplete(files, kCallerFlags, "give both");
  return files.enabled() ? LoadTlsMaterial(files, kCallerFlags).status()
                         : CheckAuthorities(kCallerFlags.authorities, files.authorities);
}

std::string_view AdviceOnTlsAlert(std::string_view error) {
  const bool refused = absl::StrContains(error, "alert") &&
                       (absl::StrContains(error, "certificate") || absl::StrContains(error, "unknown ca"));
  return refused ? "; give a certificate that the server trusts with --client-cert and --client-key" : "";
}

}  // namespace baton

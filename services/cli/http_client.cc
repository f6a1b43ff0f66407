#include "services/cli/http_client.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "engine/hub/settings.h"
#include "services/cli/terminal.h"
#include "services/common/tls_flags.h"

namespace baton::cli {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): libcurl's type.

constexpr CurlLong kConnectTimeoutSeconds = 10;
constexpr CurlLong kGetTimeoutSeconds = 30;

// What libcurl's callback needs.
struct Exchange {
  CURL* curl;
  const BodyHandler& on_body;
  absl::Status status;

  void Deliver(std::string_view piece) {
    CurlLong code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    status = on_body(static_cast<int>(code), piece);
  }
};

size_t OnBody(const char* data, size_t /*one*/, size_t size, void* context) {
  Exchange& exchange = *static_cast<Exchange*>(context);
  exchange.Deliver({data, size});
  return exchange.status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

int OnProgress(void* /*context*/, curl_off_t /*expected*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
               curl_off_t /*sent*/) {
  return StopRequested() ? 1 : 0;
}

bool IsThisMachine(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parts.get(), CURLUPART_HOST, &text, 0) != CURLUE_OK) {
    return false;
  }
  const std::string host = absl::AsciiStrToLower(text);
  curl_free(text);
  std::array<unsigned char, sizeof(in_addr)> ipv4{};
  if (inet_pton(AF_INET, host.c_str(), ipv4.data()) == 1)
    return ipv4[0] == IN_LOOPBACKNET || host == "0.0.0.0";
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" || host == "[::]";
}

void UseCertificates(CURL* curl, const Endpoint& endpoint) {
  if (endpoint.tls.enabled()) {
    curl_easy_setopt(curl, CURLOPT_SSLCERT, endpoint.tls.certificate.c_str());
    curl_easy_setopt(curl, CURLOPT_SSLKEY, endpoint.tls.key.c_str());
  }
  if (!endpoint.verify_certificate) {
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    return;
  }
  if (!endpoint.tls.authorities.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, endpoint.tls.authorities.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    return;
  }
  // libcurl's own choice is a path on the machine that built it, so trust what downloads trust.
  const absl::StatusOr<hub::Settings> settings = hub::Settings::FromEnvironment();
  if (!settings.ok()) return;
  if (!settings->ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file.c_str());
  if (!settings->ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder.c_str());
}

void Address(CURL* curl, const Endpoint& endpoint, std::string_view path) {
  curl_easy_setopt(curl, CURLOPT_URL, absl::StrCat(endpoint.url, path).c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
  if (endpoint.bypass_proxy || IsThisMachine(endpoint.url)) curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  if (absl::StartsWithIgnoreCase(endpoint.url, "https://")) UseCertificates(curl, endpoint);
}

absl::Status Explain(CURLcode code, std::string_view detail, std::string_view url) {
  if (detail.empty()) detail = curl_easy_strerror(code);
  switch (code) {
    case CURLE_OK:
      return absl::OkStatus();
    case CURLE_ABORTED_BY_CALLBACK:
      return absl::CancelledError("interrupted");
    case CURLE_COULDNT_CONNECT:
      return absl::UnavailableError(
          absl::StrCat("cannot connect to ", url, " (", detail,
                       "); start a cluster with `baton serve`, or name one with --url"));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return InvalidArgument("--url is '", url,
                             "' but must be a router's HTTP address, such as http://127.0.0.1:8000 (", detail,
                             ")");
    case CURLE_PEER_FAILED_VERIFICATION:
      return absl::UnauthenticatedError(
          absl::StrCat("cannot trust ", url, " (", detail,
                       "); name its CA with --ca-cert, and use a host that its certificate names"));
    default:
      return absl::UnavailableError(
          absl::StrCat("the request to ", url, " failed: ", detail, AdviceOnTlsAlert(detail)));
  }
}

}  // namespace

absl::Status SendRequest(const Endpoint& endpoint, std::string_view path,
                         const std::optional<std::string>& json_body, const BodyHandler& on_body) {
  if (endpoint.api_key && std::ranges::any_of(*endpoint.api_key, absl::ascii_iscntrl)) {
    return InvalidArgument("the API key holds a control character, such as a line ending; remove it");
  }
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_slist* headers = nullptr;
  CURL* const curl = curl_easy_init();
  CHECK(curl != nullptr);
  const absl::Cleanup release = [&] {
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
  };

  Address(curl, endpoint, path);
  if (endpoint.api_key) {
    headers = curl_slist_append(headers, ("Authorization: Bearer " + *endpoint.api_key).c_str());
  }
  if (json_body) {
    headers = curl_slist_append(headers, "Content-Type: application/json");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json_body->c_str());
  } else {
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, kGetTimeoutSeconds);
  }
  Exchange exchange{curl, on_body};
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(curl);
  if (code == CURLE_OK) exchange.Deliver("");  // The body may have been empty.
  return exchange.status.ok() ? Explain(code, detail.data(), endpoint.url) : exchange.status;
}

}  // namespace baton::cli

#include "engine/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cstddef>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace baton::hub {
namespace {

constexpr int kMaxRedirects = 10;

// What libcurl's callbacks share.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  absl::Status receive_status;
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) exchange.response = {};  // Forget a proxy's or an interim response.
  long code = 0;                                          // NOLINT(google-runtime-int): libcurl's type.
  curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &code);
  exchange.response.code = static_cast<int>(code);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    exchange.response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        absl::StripAsciiWhitespace(line.substr(colon + 1));
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  if (exchange.response.code / 100 != 2) return size;
  exchange.receive_status = exchange.request.receive(exchange.response, {data, size});
  return exchange.receive_status.ok() ? size : CURL_WRITEFUNC_ERROR;
}

// Everything before the path.
std::string_view OriginOf(std::string_view url) { return url.substr(0, url.find('/', url.find("://") + 3)); }

void ApplySettings(CURL* curl, const Settings& settings) {
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 20);
  if (!settings.proxy.empty()) curl_easy_setopt(curl, CURLOPT_PROXY, settings.proxy.c_str());
  if (!settings.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, settings.ca_file.c_str());
  }
  if (!settings.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, settings.ca_folder.c_str());
  }
}

void ApplyRequest(CURL* curl, const HttpRequest& request) {
  const long timeout = request.timeout_seconds;  // NOLINT(google-runtime-int): libcurl's type.
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  if (request.first_byte > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
}

absl::Status Explain(CURLcode code, std::string_view detail, std::string_view url) {
  const std::string message = absl::StrCat("the request to ", HostOf(url),
                                           " failed: ", detail.empty() ? curl_easy_strerror(code) : detail);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(message + "; set SSL_CERT_FILE to the certificates to trust");
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      return InvalidArgument(message, "; check HF_ENDPOINT and the proxy variables");
    default:
      return absl::UnavailableError(message);
  }
}

}  // namespace

std::string_view HttpResponse::Header(std::string_view name) const {
  const auto header = headers.find(name);
  return header == headers.end() ? std::string_view() : header->second;
}

HttpClient::HttpClient(const Settings& settings)
    : settings_(settings), curl_(curl_easy_init(), curl_easy_cleanup) {
  CHECK(curl_ != nullptr);
}

absl::StatusOr<HttpResponse> HttpClient::Send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    ABSL_ASSIGN_OR_RETURN(HttpResponse response, SendOnce(request, url));
    const char* target = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
    if (target == nullptr || (request.follow && !request.follow(response))) return response;
    url = target;
  }
  return absl::FailedPreconditionError(
      absl::StrCat(HostOf(request.url), " redirected a request more than ", kMaxRedirects, " times"));
}

absl::StatusOr<HttpResponse> HttpClient::SendOnce(const HttpRequest& request, const std::string& url) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  ApplySettings(curl, settings_);
  ApplyRequest(curl, request);

  // Sizes and offsets must be those of the file itself.
  curl_slist* headers = curl_slist_append(nullptr, "Accept-Encoding: identity");
  if (!settings_.token.empty() && OriginOf(url) == OriginOf(settings_.endpoint)) {
    headers = curl_slist_append(headers, ("Authorization: Bearer " + settings_.token).c_str());
  }
  Exchange exchange{curl, request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const absl::Cleanup forget_locals = [&] {
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, nullptr);
    curl_slist_free_all(headers);
  };
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);

  const CURLcode code = curl_easy_perform(curl);
  ABSL_RETURN_IF_ERROR(exchange.receive_status);
  if (code != CURLE_OK) return Explain(code, detail.data(), url);
  return exchange.response;
}

std::string EscapeUrl(std::string_view text, std::string_view keep) {
  const std::string plain = absl::StrCat("-._~", keep);
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || plain.find(c) != std::string::npos) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

std::string_view HostOf(std::string_view url) {
  const std::string_view origin = OriginOf(url);
  return origin.substr(origin.find_last_of("/@") + 1);
}

}  // namespace baton::hub

#include "services/router/cors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::router {
namespace {

constexpr std::string_view kAnyOrigin = "*";

absl::StatusOr<std::vector<std::string>> SplitList(std::string_view text) {
  if (!text.starts_with('['))
    return std::vector<std::string>(absl::StrSplit(text, ',', absl::SkipWhitespace()));
  const absl::StatusOr<Json> list = ParseJson(text);
  if (!list.ok() || !std::ranges::all_of(*list, [](const Json& entry) { return entry.is_string(); })) {
    return InvalidArgument("--allowed-origins is '", text,
                           R"(' but must be a list of strings, such as '["https://example.com"]')");
  }
  return list->get<std::vector<std::string>>();
}

bool IsOrigin(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, "://");
  return parts.size() == 2 && !parts[0].empty() && !parts[1].empty() &&
         parts[1].find_first_of("/*") == std::string_view::npos &&
         std::ranges::all_of(text, absl::ascii_isgraph);
}

}  // namespace

absl::StatusOr<Cors> Cors::Parse(std::string_view allowed_origins) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> entries,
                        SplitList(absl::StripAsciiWhitespace(allowed_origins)));
  Cors cors;
  for (const std::string& entry : entries) {
    const std::string_view origin = absl::StripSuffix(absl::StripAsciiWhitespace(entry), "/");
    if (origin != kAnyOrigin && origin != "null" && !IsOrigin(origin)) {
      return InvalidArgument("--allowed-origins has '", entry,
                             "' but an origin is * or scheme://host[:port], such as https://example.com");
    }
    cors.origins_.push_back(absl::AsciiStrToLower(origin));
  }
  return cors;
}

HttpHeaders Cors::Headers(std::optional<std::string_view> origin) const {
  if (origins_.empty()) return {};
  const bool any = Allows(kAnyOrigin);
  HttpHeaders headers;
  if (!any) headers.emplace_back("Vary", "Origin");
  if (any || (origin && Allows(*origin))) {
    headers.emplace_back("Access-Control-Allow-Origin", any ? kAnyOrigin : origin.value_or(""));
    headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
  }
  return headers;
}

bool Cors::IsPreflight(const HttpRequest& request) const {
  return !origins_.empty() && request.method == "OPTIONS" && request.Header("Origin") &&
         request.Header("Access-Control-Request-Method");
}

absl::StatusOr<HttpResponse> Cors::Preflight(const HttpRequest& request) const {
  const std::string_view origin = request.Header("Origin").value_or("");
  if (!Allows(kAnyOrigin) && !Allows(origin)) {
    return InvalidArgument("the origin '", origin.substr(0, 256), "' is not among --allowed-origins");
  }
  HttpResponse response{
      .content_type = "text/plain",
      .headers = {{"Access-Control-Allow-Methods", "GET, POST"}, {"Access-Control-Max-Age", "600"}}};
  // They are repeated because a * would not cover Authorization.
  const std::string_view asked = request.Header("Access-Control-Request-Headers").value_or("");
  if (!asked.empty() && std::ranges::all_of(asked, absl::ascii_isprint)) {
    response.headers.emplace_back("Access-Control-Allow-Headers", asked);
  }
  return response;
}

bool Cors::Allows(std::string_view origin) const { return std::ranges::count(origins_, origin) > 0; }

}  // namespace baton::router

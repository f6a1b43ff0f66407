#include "services/router/telemetry/otlp_settings.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/text/utf8.h"

namespace baton::router {
namespace {

using Environment = OtlpSettings::Environment;
using Pairs = OtlpSettings::Pairs;
using Protocol = OtlpSettings::Protocol;

// An empty value is an unset one.
struct Variable {
  std::string name;
  std::string_view value;
};

Variable Get(const Environment& environment, std::string name) {
  const char* value = environment(name.c_str());
  return {std::move(name), absl::StripAsciiWhitespace(value == nullptr ? "" : value)};
}

// The variable for traces comes before that for all signals.
Variable GetExporters(const Environment& environment, std::string_view suffix) {
  Variable specific = Get(environment, absl::StrCat("OTEL_EXPORTER_OTLP_TRACES_", suffix));
  return specific.value.empty() ? Get(environment, absl::StrCat("OTEL_EXPORTER_OTLP_", suffix)) : specific;
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    std::string byte;
    const bool escaped =
        text.size() >= 3 && text[0] == '%' && absl::HexStringToBytes(text.substr(1, 2), &byte);
    decoded += escaped ? byte[0] : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

absl::StatusOr<Pairs> ReadPairs(const Variable& variable) {
  Pairs pairs;
  for (const std::string_view entry : absl::StrSplit(variable.value, ',', absl::SkipWhitespace())) {
    const size_t equals = entry.find('=');
    const std::string_view key = absl::StripAsciiWhitespace(entry.substr(0, equals));
    if (equals == std::string_view::npos || key.empty()) {
      return InvalidArgument(variable.name, " must be key=value,key=value; write a comma in a value as %2C");
    }
    pairs[RepairUtf8(key)] = RepairUtf8(PercentDecode(absl::StripAsciiWhitespace(entry.substr(equals + 1))));
  }
  return pairs;
}

bool IsNameByte(char byte) { return absl::ascii_isalnum(byte) || absl::StrContains("-_.", byte); }

absl::Status ReadHeaders(const Variable& variable, Pairs& headers) {
  ABSL_ASSIGN_OR_RETURN(const Pairs pairs, ReadPairs(variable));
  for (const auto& [name, value] : pairs) {
    if (!std::ranges::all_of(name, IsNameByte) || !std::ranges::all_of(value, absl::ascii_isprint)) {
      return InvalidArgument(variable.name,
                             " has a header that cannot be sent; a name takes letters, digits ",
                             "and -_., and a value printable ASCII");
    }
    headers[absl::AsciiStrToLower(name)] = value;
  }
  return absl::OkStatus();
}

absl::StatusOr<Protocol> ReadProtocol(const Variable& variable) {
  if (variable.value.empty() || variable.value == "grpc") return Protocol::kGrpc;
  if (variable.value == "http/protobuf") return Protocol::kHttpProtobuf;
  return InvalidArgument(variable.name, " is '", variable.value, "' but must be grpc or http/protobuf");
}

absl::StatusOr<int> ReadCount(const Variable& variable, int64_t unset) {
  if (variable.value.empty()) return static_cast<int>(unset);
  if (int count = 0; absl::SimpleAtoi(variable.value, &count) && count > 0) return count;
  return InvalidArgument(variable.name, " is '", variable.value, "' but must be a whole number above 0");
}

bool IsAddress(std::string_view address) {
  const size_t colon = address.rfind(':');
  const std::string_view host = address.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  int port = 0;
  return !host.empty() && (bracketed || std::ranges::all_of(host, IsNameByte)) &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port <= 65535;
}

absl::Status ReadEndpoint(std::string_view endpoint, OtlpSettings& settings) {
  const bool grpc = settings.protocol == Protocol::kGrpc;
  const size_t mark = endpoint.find("://");
  const std::string_view scheme = mark == std::string_view::npos ? "" : endpoint.substr(0, mark);
  const std::string_view rest = scheme.empty() ? endpoint : endpoint.substr(mark + 3);
  settings.tls = scheme == "https";
  settings.address = rest.substr(0, rest.find('/'));
  settings.path = rest.substr(settings.address.size());
  if (settings.path == "/") settings.path.clear();
  if (absl::StrContains(settings.address, '@')) {
    return InvalidArgument("--otlp-traces-endpoint has a user name; send it in OTEL_EXPORTER_OTLP_HEADERS");
  }
  if (!absl::StrContains(settings.address, ':') || settings.address.ends_with(']')) {
    settings.address += settings.tls ? ":443" : scheme == "http" ? ":80" : grpc ? ":4317" : ":4318";
  }

  const auto refuse = [&](std::string_view reason) {
    return InvalidArgument("--otlp-traces-endpoint is '", endpoint, "' but ", reason);
  };
  const bool known_scheme = scheme.empty() || scheme == "http" || settings.tls || scheme == "grpc";
  if (!known_scheme || !IsAddress(settings.address)) {
    return refuse("must be host:port, after grpc://, http://, https:// or nothing");
  }
  if (grpc && !settings.path.empty()) {
    return refuse("gRPC takes no path; for HTTP, set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf");
  }
  if (!grpc && scheme == "grpc") return refuse("the protocol is http/protobuf; use http:// or https://");
  if (!grpc && settings.path.empty()) settings.path = "/v1/traces";
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OtlpSettings> OtlpSettings::Read(std::string_view endpoint, const Environment& environment) {
  OtlpSettings settings;
  ABSL_ASSIGN_OR_RETURN(settings.protocol, ReadProtocol(GetExporters(environment, "PROTOCOL")));
  ABSL_RETURN_IF_ERROR(ReadEndpoint(endpoint, settings));
  ABSL_RETURN_IF_ERROR(ReadHeaders(GetExporters(environment, "HEADERS"), settings.headers));
  const Variable certificate = GetExporters(environment, "CERTIFICATE");
  settings.authorities = certificate.value;
  if (settings.tls && !settings.authorities.empty()) {
    ABSL_RETURN_IF_ERROR(WithContext(ReadTextFile(settings.authorities).status(), certificate.name));
  }

  ABSL_ASSIGN_OR_RETURN(settings.resource, ReadPairs(Get(environment, "OTEL_RESOURCE_ATTRIBUTES")));
  const Variable service = Get(environment, "OTEL_SERVICE_NAME");
  if (!service.value.empty()) settings.resource["service.name"] = RepairUtf8(service.value);
  settings.resource.try_emplace("service.name", "baton-router");

  ABSL_ASSIGN_OR_RETURN(settings.max_queued_spans,
                        ReadCount(Get(environment, "OTEL_BSP_MAX_QUEUE_SIZE"), settings.max_queued_spans));
  ABSL_ASSIGN_OR_RETURN(const int delay_ms, ReadCount(Get(environment, "OTEL_BSP_SCHEDULE_DELAY"),
                                                      absl::ToInt64Milliseconds(settings.batch_delay)));
  settings.batch_delay = absl::Milliseconds(delay_ms);
  return settings;
}

}  // namespace baton::router

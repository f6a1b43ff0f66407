#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "services/cli/bench_serve/flag_groups.h"
#include "services/cli/bench_serve/openai_json.h"
#include "services/common/net.h"
#include "services/common/router_flags.h"
#include "services/common/tls_flags.h"

namespace baton::bench {
namespace {

absl::Status CheckUrl(std::string_view url) { return ParseAddress(url, "http").status(); }

absl::Status CheckRoute(std::string_view route) {
  if (route.starts_with('/') && std::ranges::all_of(route, absl::ascii_isgraph)) return absl::OkStatus();
  return InvalidArgument("must be a path such as /v1/completions");
}

// The rule for gRPC's metadata, which is the stricter.
bool IsHeaderNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; }

}  // namespace

ServerFlags::ServerFlags(FlagSet& flags) {
  flags.Section("Server");
  flags.Add("--url", &url_, "http://, https:// or grpc://, a host and a port (default http://127.0.0.1:8000)")
      .Check(CheckUrl);
  flags.Add("--base-url", &url_, "The same as --url").Check(CheckUrl);
  flags.Add("--host", &host_, "With --port, in place of --url");
  flags.Add("--port", &port_, "The server's port (default 8000, or 50051 for gRPC)").Range(1, 65535);
  flags.Add("--backend", &options_.backend, "The API, by default that of --url and --endpoint")
      .OneOf({"openai", "vllm", "openai-chat", "grpc", "grpc-chat"});
  flags.Add("--endpoint", &options_.route, "The route (default: the backend's)").Check(CheckRoute);
  flags.Add("--api-key", &api_key_, "The server's key; or set BATON_API_KEY");
  flags.Add("--header", &headers_, "KEY=VALUE, sent with each request");
  flags.Add("--insecure", &insecure_, "Accept any TLS certificate");
  AddCallerTlsFlags(flags, options_.tls);
  flags.Add("--model", &options_.requests.model, "A served name (default: the server's first)");
  flags.Add("--served-model-name", &served_model_name_, "Takes the place of --model");
  flags.Add("--max-model-len", &options_.max_model_len, "The model's context (default: from /v1/models)")
      .AtLeast(2);
  flags.Add("--ready-check-timeout-sec", &options_.ready_timeout_seconds, "Wait so long for it to start")
      .AtLeast(0);
  AddRequestFlags(flags);
}

void ServerFlags::AddRequestFlags(FlagSet& flags) {
  Sampling& sampling = options_.requests.sampling;
  flags.Section("Requests");
  flags.Add("--prompt-format", &prompt_format_, "auto is token ids if the server takes them")
      .OneOf({"auto", "ids", "text"});
  flags.Add("--vocab-size", &options_.vocab_size, "Prompts use ids below this (default 32000, or else 256)")
      .AtLeast(2);
  flags.Add("--ignore-eos", &sampling.ignore_eos, "Ask for answers of exactly the given length");
  flags.Add("--temperature", &sampling.temperature, "This and the next six default to the server's");
  flags.Add("--top-p", &sampling.top_p, "");
  flags.Add("--top-k", &sampling.top_k, "");
  flags.Add("--min-p", &sampling.min_p, "");
  flags.Add("--frequency-penalty", &sampling.frequency_penalty, "");
  flags.Add("--presence-penalty", &sampling.presence_penalty, "");
  flags.Add("--repetition-penalty", &sampling.repetition_penalty, "");
  flags.Add("--extra-body", &options_.requests.extra_body, "JSON to merge into each request")
      .Check(CheckExtraBody);
  flags.Add("--request-timeout-sec", &options_.request_timeout_seconds, "A request fails after so long")
      .AtLeast(0.1);
  flags.Add("--tokenizer", &unused_text_, "Ignored, since no tokenizer is needed");
  flags.Add("--trust-remote-code", &unused_switch_, "Ignored");
}

absl::StatusOr<Address> ServerFlags::ReadAddress(const FlagSet& flags) const {
  const bool grpc = options_.backend.starts_with("grpc");
  const char* const scheme = grpc ? "grpc" : "http";
  if (!url_) {
    absl::StatusOr<Address> address =
        ParseAddress(JoinHostPort(host_, port_.value_or(grpc ? 50051 : 8000)), scheme);
    if (address.ok()) return address;
    return InvalidArgument("--host is '", host_, "' but must be a name or an IP address; or use --url");
  }
  if (port_ || flags.WasGiven("--host")) return InvalidArgument("give --url, or --host and --port, not both");
  ABSL_ASSIGN_OR_RETURN(Address address, ParseAddress(*url_, scheme));
  if (!options_.backend.empty() && grpc != (address.scheme == "grpc")) {
    return InvalidArgument("--url is '", *url_, "' but --backend ", options_.backend, " needs ", scheme,
                           "://");
  }
  return address;
}

absl::StatusOr<KeyValues> ServerFlags::ReadHeaders() const {
  ABSL_ASSIGN_OR_RETURN(KeyValues headers, ReadKeyValues("--header", headers_));
  for (auto& [name, value] : headers) absl::AsciiStrToLower(&name);
  RouterOptions router;
  router.api_key = api_key_;
  const std::optional<std::string> key = ResolveApiKey(router);
  if (key && std::ranges::find(headers, "authorization", &KeyValues::value_type::first) == headers.end()) {
    headers.emplace_back("authorization", "Bearer " + *key);
  }
  for (const auto& [name, value] : headers) {
    if (!std::ranges::all_of(name, IsHeaderNameCharacter)) {
      return InvalidArgument("--header names '", name, "' but a name has only letters, digits, -, _ and .");
    }
    if (!std::ranges::all_of(value, absl::ascii_isprint)) {
      return InvalidArgument(
          name == "authorization" ? "the API key" : "the header " + name,
          " holds a character that is not printable ASCII, such as a line ending; remove it");
    }
  }
  return headers;
}

absl::StatusOr<ServerOptions> ServerFlags::Read(const FlagSet& flags) const {
  ServerOptions options = options_;
  ABSL_ASSIGN_OR_RETURN(options.address, ReadAddress(flags));
  ABSL_ASSIGN_OR_RETURN(options.requests.headers, ReadHeaders());
  ABSL_RETURN_IF_ERROR(CheckCallerTls(options.tls, options.address.Url()));
  options.verify_certificate = !insecure_;
  if (served_model_name_) options.requests.model = *served_model_name_;

  const bool chat_route = options.route.ends_with("/chat/completions");
  if (options.backend.empty()) {
    options.backend =
        absl::StrCat(options.address.scheme == "grpc" ? "grpc" : "openai", chat_route ? "-chat" : "");
  }
  const bool chat = options.requests.chat = options.backend.ends_with("-chat");
  if (options.route.empty()) {
    options.route = chat ? "/v1/chat/completions" : "/v1/completions";
  } else if (options.route.ends_with("/completions") && chat != chat_route) {
    return InvalidArgument("--endpoint ", options.route, " does not go with --backend ", options.backend,
                           "; leave one of them out");
  }

  if (chat && prompt_format_ == "ids") {
    return InvalidArgument("--prompt-format is ids but a chat takes only text; leave it out");
  }
  if (chat || prompt_format_ != "auto") options.text_prompts = prompt_format_ != "ids";
  return options;
}

}  // namespace baton::bench

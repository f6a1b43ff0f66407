#include "services/common/router_flags.h"

#include <cstdlib>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/text/parsers/formats.h"
#include "services/common/log_flags.h"
#include "services/common/tls_flags.h"

namespace baton {
namespace {

absl::Status CheckNotEmpty(std::string_view text) {
  return absl::StripAsciiWhitespace(text).empty() ? absl::InvalidArgumentError("must not be empty")
                                                  : absl::OkStatus();
}

void AddModelFlags(FlagSet& flags, RouterOptions& options) {
  flags.Section("Model");
  flags
      .Add("--model", &options.model,
           "A Hugging Face name or a folder, as [NAME=]SOURCE[@REVISION]; repeat it to serve several")
      .Required()
      .Check([&options](std::string_view model) {
        options.models.emplace_back(model);
        return absl::OkStatus();
      });
  flags.Add("--revision", &options.revision, "The model's branch, tag or commit");
  flags.Add("--served-model-name", &options.served_model_names,
            "The names that clients use instead of --model; replies carry the first");
  flags.Add("--chat-template", &options.chat_template, "A Jinja file, or its text, instead of the model's");
  flags
      .Add("--tool-call-parser", &options.tool_call_parser,
           "How the model writes tool calls (default: from its chat template)")
      .Check([](std::string_view name) { return ToolFormatNamed(name).status(); });
  flags
      .Add("--reasoning-parser", &options.reasoning_parser,
           "How the model marks its reasoning (default: from its chat template)")
      .Check([](std::string_view name) { return ReasoningFormatNamed(name).status(); });
  flags.Add("--enable-auto-tool-choice", &options.enable_auto_tool_choice,
            "Tool calls are read in the model's own format");
  flags.Add("--allow-runtime-lora-updating", &options.allow_runtime_lora_updating,
            "Any client with a key may load and unload LoRA adapters");
}

void AddServingFlags(FlagSet& flags, RouterOptions& options) {
  flags.Section("Serving");
  flags.Add("--host", &options.host, "The address to listen on");
  flags.Add("--port", &options.port, "HTTP port; 0 picks a free one").Range(0, 65535);
  flags.Add("--grpc-port", &options.grpc_port, "gRPC port; 0 picks a free one").Range(0, 65535);
  flags
      .Add("--grpc-max-connection-age-seconds", &options.grpc_max_connection_age_seconds,
           "When gRPC clients are asked to reconnect, so that they spread over routers; 0 means never")
      .AtLeast(0);
  flags
      .Add("--api-key", &options.api_keys,
           "The bearer tokens, one of which clients must send; or set BATON_API_KEY")
      .Verbatim()
      .Check(CheckNotEmpty);
  flags.Add("--allowed-origins", &options.allowed_origins,
            "The origins whose pages may call the API from a browser: a JSON list, or with commas; * is any");
  flags.Add("--ready-file", &options.ready_file, "Written, with the ports as JSON, once they are open");
  flags
      .Add("--drain-delay-seconds", &options.drain_delay_seconds,
           "How long the router still takes requests after SIGTERM has made it unready")
      .AtLeast(0);
  flags
      .Add("--drain-timeout-seconds", &options.drain_timeout_seconds,
           "How long requests may take to finish after SIGTERM")
      .AtLeast(0);
}

void AddRoutingFlags(FlagSet& flags, RouterOptions& options) {
  flags.Section("Routing");
  flags.Add("--workers", &options.workers, "Each worker as host:port; a DNS name may stand for several")
      .Required();
  flags.Add("--disaggregation", &options.disaggregation, "When a prompt goes to a prefill worker")
      .OneOf({"always", "auto", "never"});
  flags
      .Add("--max-local-prompt-tokens", &options.max_local_prompt_tokens,
           "Under --disaggregation auto, a decode worker always computes this many uncached tokens itself")
      .AtLeast(0);
  flags
      .Add("--max-prefill-queue-tokens", &options.max_prefill_queue_tokens,
           "Under --disaggregation auto, a longer queue at the prefill workers spills to the decode workers")
      .AtLeast(0);
  flags.Add("--routing-policy", &options.routing_policy, "How a worker is chosen")
      .OneOf({"cache-aware", "least-loaded", "round-robin"});
  flags
      .Add("--max-indexed-blocks", &options.max_indexed_blocks,
           "How many of the workers' cached blocks the router remembers")
      .AtLeast(1);
  flags
      .Add("--max-queued-requests", &options.max_queued_requests,
           "How many requests may wait for their first token; more get a 429")
      .AtLeast(1);
  flags
      .Add("--max-migrations", &options.max_migrations,
           "How many failures of its decode worker a request survives; the next ends it with a 503")
      .AtLeast(0);
  flags
      .Add("--worker-timeout-seconds", &options.worker_timeout_seconds,
           "How long a worker may be silent before its requests move to another")
      .AtLeast(2);
}

void AddReportingFlags(FlagSet& flags, RouterOptions& options) {
  AddLogFlags(flags);
  flags.Add("--access-log", &options.access_log, "Each request ends with a line that explains it");
  flags.Add("--enable-log-requests", &options.enable_log_requests, "That line also has the prompt");
  flags.Add("--max-log-len", &options.max_log_len, "How many of the prompt's characters, or token ids")
      .AtLeast(0);
  flags.Add("--otlp-traces-endpoint", &options.otlp_traces_endpoint,
            "The OpenTelemetry collector that gets each request's spans");
}

}  // namespace

void AddRouterFlags(FlagSet& flags, RouterOptions& options) {
  AddModelFlags(flags, options);
  AddServingFlags(flags, options);
  AddRoutingFlags(flags, options);
  flags.Section("TLS");
  AddClientTlsFlags(flags, options.client_tls);
  AddClusterTlsFlags(flags, options.cluster_tls);
  AddReportingFlags(flags, options);
}

std::vector<std::string> ResolveApiKeys(const RouterOptions& options) {
  if (options.api_key) return {*options.api_key};
  std::vector<std::string> keys = options.api_keys;
  for (const char* variable : {"BATON_API_KEY", "VLLM_API_KEY"}) {
    const char* lines = std::getenv(variable);
    if (keys.empty() && lines != nullptr) keys = absl::StrSplit(lines, '\n', absl::SkipWhitespace());
  }
  // HTTP drops the blanks around a header's value, so a key with them could never be sent.
  for (std::string& key : keys) absl::StripAsciiWhitespace(&key);
  return keys;
}

std::optional<std::string> ResolveApiKey(const RouterOptions& options) {
  const std::vector<std::string> keys = ResolveApiKeys(options);
  return keys.empty() ? std::nullopt : std::optional(keys.front());
}

}  // namespace baton

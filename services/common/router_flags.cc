#include "services/common/router_flags.h"

#include <cstdlib>
#include <string_view>

#include "absl/status/status.h"

namespace baton {
namespace {

absl::Status CheckNotEmpty(std::string_view text) {
  return text.empty() ? absl::InvalidArgumentError("must not be empty") : absl::OkStatus();
}

void AddModelFlags(FlagSet& flags, RouterOptions& options) {
  flags.Section("Model");
  flags.Add("--model", &options.model, "A Hugging Face name or a folder").Required();
  flags.Add("--revision", &options.revision, "The model's branch, tag or commit");
  flags.Add("--served-model-name", &options.served_model_names,
            "The names that clients use instead of --model; replies carry the first");
  flags.Add("--chat-template", &options.chat_template, "A Jinja file, or its text, instead of the model's");
  flags.Refuse("--enable-auto-tool-choice", "tool calling is not supported yet");
  flags.Refuse("--tool-call-parser", "tool calling is not supported yet");
  flags.Refuse("--reasoning-parser", "reasoning parsers are not supported yet");
}

void AddServingFlags(FlagSet& flags, RouterOptions& options) {
  flags.Section("Serving");
  flags.Add("--host", &options.host, "The address to listen on");
  flags.Add("--port", &options.port, "HTTP port; 0 picks a free one").Range(0, 65535);
  flags.Add("--grpc-port", &options.grpc_port, "gRPC port; 0 picks a free one").Range(0, 65535);
  flags.Add("--api-key", &options.api_key, "The bearer token that clients must send; or set BATON_API_KEY")
      .Check(CheckNotEmpty);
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
           "Under --disaggregation auto, the longest prompt that a decode worker computes itself")
      .AtLeast(0);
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

}  // namespace

void AddRouterFlags(FlagSet& flags, RouterOptions& options) {
  AddModelFlags(flags, options);
  AddServingFlags(flags, options);
  AddRoutingFlags(flags, options);
}

std::optional<std::string> ResolveApiKey(const RouterOptions& options) {
  if (options.api_key) return options.api_key;
  for (const char* variable : {"BATON_API_KEY", "VLLM_API_KEY"}) {
    if (const char* key = std::getenv(variable); key != nullptr && *key != '\0') return key;
  }
  return std::nullopt;
}

}  // namespace baton

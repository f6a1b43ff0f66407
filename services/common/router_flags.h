// The flags of baton-router. They live here so that `baton serve` can accept them too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "services/common/flags.h"
#include "services/common/tls_files.h"

namespace baton {

struct RouterOptions {
  std::string model;
  std::vector<std::string> models;  // Every --model, of which `model` is the last. Empty: `model`.
  std::string revision = "main";
  std::vector<std::string> served_model_names;  // Empty: `model`.
  std::optional<std::string> chat_template;
  std::optional<std::string> tool_call_parser;
  std::optional<std::string> reasoning_parser;
  bool enable_auto_tool_choice = true;
  bool allow_runtime_lora_updating = false;

  std::string host = "127.0.0.1";
  int port = 8000;
  int grpc_port = 50051;
  std::vector<std::string> api_keys;
  std::optional<std::string> api_key;  // A client's own, which comes before them.
  std::string allowed_origins;
  std::string ready_file;
  TlsFiles client_tls;
  TlsFiles cluster_tls;
  double grpc_max_connection_age_seconds = 300;

  std::vector<std::string> workers;
  std::string disaggregation = "auto";
  std::string routing_policy = "cache-aware";
  int max_indexed_blocks = 1 << 21;
  int max_local_prompt_tokens = 32;
  int max_prefill_queue_tokens = 8192;
  int max_queued_requests = 1024;
  int max_migrations = 3;
  double worker_timeout_seconds = 4;
  double drain_delay_seconds = 0;
  double drain_timeout_seconds = 30;

  bool access_log = true;
  bool enable_log_requests = false;
  std::optional<int> max_log_len;
  std::string otlp_traces_endpoint;
};

void AddRouterFlags(FlagSet& flags, RouterOptions& options);

// --api-key, else the lines of BATON_API_KEY, else those of VLLM_API_KEY. Empty if clients need no key.
std::vector<std::string> ResolveApiKeys(const RouterOptions& options);
// The first of them, for a client to send.
std::optional<std::string> ResolveApiKey(const RouterOptions& options);

}  // namespace baton

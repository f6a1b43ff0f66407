// The flags of baton-router. They live here so that `baton serve` can accept them too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "services/common/flags.h"

namespace baton {

struct RouterOptions {
  std::string model;
  std::string revision = "main";
  std::vector<std::string> served_model_names;  // Empty: `model`.
  std::optional<std::string> chat_template;

  std::string host = "127.0.0.1";
  int port = 8000;
  int grpc_port = 50051;
  std::optional<std::string> api_key;
  std::string ready_file;

  std::vector<std::string> workers;
  std::string disaggregation = "auto";
  int max_local_prompt_tokens = 32;
  int max_queued_requests = 1024;
  int max_migrations = 3;
  double worker_timeout_seconds = 4;
  double drain_delay_seconds = 0;
  double drain_timeout_seconds = 30;
};

void AddRouterFlags(FlagSet& flags, RouterOptions& options);

// --api-key, else BATON_API_KEY, else VLLM_API_KEY. Unset if clients need no key.
std::optional<std::string> ResolveApiKey(const RouterOptions& options);

}  // namespace baton

// The routes of docs/api.md that the commands use, and the ready files, as plain structs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/http_client.h"

namespace baton::cli {

struct ServicePorts {
  int port = 0;
  int grpc_port = 0;  // Of a router.
};

// NotFound until the service is ready.
absl::StatusOr<ServicePorts> ReadReadyFile(const std::filesystem::path& path);

struct KvTraffic {
  std::string path;
  uint64_t bytes = 0;
};

struct WorkerStatus {
  std::string address;
  std::string role;
  std::string state;
  std::string detail;
  std::string device;
  std::string numerics_id;
  int64_t running_sequences = 0;
  int64_t waiting_sequences = 0;
  int64_t blocks_in_use = 0;
  int64_t num_blocks = 0;
  int64_t computed_prompt_tokens = 0;
  int64_t computed_generated_tokens = 0;
  std::vector<KvTraffic> kv_paths;
};

struct ClusterStatus {
  std::string model;
  bool ready = false;
  int64_t running_requests = 0;
  int64_t waiting_requests = 0;
  std::vector<WorkerStatus> workers;  // Prefill workers first.
  std::string json;                   // The whole reply, indented, in ASCII.
};

absl::StatusOr<ClusterStatus> FetchStatus(const Endpoint& router);

// Never empty.
absl::StatusOr<std::vector<std::string>> FetchModelNames(const Endpoint& router);

struct ChatMessage {
  std::string role;
  std::string content;
};

struct ChatRequest {
  std::vector<ChatMessage> messages;
  std::optional<std::string> model;
  std::optional<double> temperature;
  std::optional<int> max_tokens;
};

struct ChatReply {
  std::string text;
  std::string finish_reason;
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
  std::optional<KvTraffic> transfer;
  double transfer_seconds = 0;
};

// `on_text` gets the text of each step as it comes, which may be empty.
absl::StatusOr<ChatReply> StreamChat(const Endpoint& router, const ChatRequest& request,
                                     const std::function<void(std::string_view)>& on_text);

}  // namespace baton::cli

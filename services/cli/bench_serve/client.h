// What the load generator needs of a protocol. Every time is in seconds.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"

namespace baton::bench {

inline double MonotonicSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Ids or text. All the messages of a prompt use the same one.
struct Message {
  std::vector<TokenId> ids;
  std::string text;
};

struct Request {
  // The user's and the model's in turn, from the user's to the user's. Only a chat keeps them apart.
  std::vector<Message> messages;
  int max_tokens = 1;
  bool keep_content = false;  // Whether a later turn quotes the reply.

  bool has_ids() const { return !messages.front().ids.empty(); }
};

// Tokens that arrived together.
struct Chunk {
  double time = 0;
  int tokens = 0;  // At least 1.
};

struct Reply {
  absl::Status status;
  std::vector<Chunk> chunks;  // Not empty once it has ended well.
  int output_tokens = 0;
  bool chunk_sizes_estimated = false;
  // As the server counts them, if it says.
  std::optional<int> prompt_tokens;
  std::optional<int> cached_tokens;
  Message content;

  void Add(double time, int tokens) {
    if (tokens <= 0) return;
    chunks.push_back({time, tokens});
    output_tokens += tokens;
  }
};

// Belongs to one thread.
class Client {
 public:
  virtual ~Client() = default;

  // The clock of the chunks and of Poll.
  virtual double Now() const { return MonotonicSeconds(); }

  // Never waits. Poll fills `reply` until it has named `id` as ended, or until Cancel. No two requests under
  // way share an id.
  virtual void Send(size_t id, const Request& request, Reply& reply) = 0;
  virtual void Cancel(size_t id) = 0;

  // Waits for an event, at most until `deadline`, and appends the ids that have ended. It handles only a few
  // events, so that a flood of them cannot make the caller late.
  virtual void Poll(double deadline, std::vector<size_t>& ended) = 0;
};

// What is unset is left to the server.
struct Sampling {
  bool ignore_eos = true;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int> top_k;
  std::optional<double> min_p;
  std::optional<double> frequency_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> repetition_penalty;
};

using KeyValues = std::vector<std::pair<std::string, std::string>>;

// What every request of a run shares.
struct RequestSettings {
  std::string model;
  bool chat = false;
  Sampling sampling;
  KeyValues headers;              // With names in lower case.
  std::string extra_body = "{}";  // A JSON object.
};

}  // namespace baton::bench

// Writes the replies of /v1/completions and /v1/chat/completions. A plain reply's choice is a stream's deltas
// merged, and the same code writes both, so they cannot differ.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"
#include "services/router/openai/json_writer.h"
#include "services/router/openai/logprobs_writer.h"
#include "services/router/openai/reply_encoder.h"
#include "services/router/openai/requests.h"

namespace baton::router {

class ReplyWriter final : public ReplyEncoder {
 public:
  // `model` must outlive this. `created` is in Unix seconds.
  ReplyWriter(const ReplyFormat& format, const ServedModel& model, std::string_view request_id,
              int64_t created);

  void AppendEvents(const ChoiceDelta& delta, const Progress& progress, std::string& out) override;
  std::string FailureEvents(int http_status, std::string_view message) override;
  std::string WholeReply(std::span<const ChoiceDelta> choices, const Progress& progress) override;

 private:
  void WriteChoice(const ChoiceDelta& delta, JsonWriter& json);
  void WriteText(const ChoiceDelta& delta, JsonWriter& json) const;
  void WriteCalls(const ChoiceDelta& delta, JsonWriter& json) const;
  void WriteLogprobs(const ChoiceDelta& delta, JsonWriter& json);
  void WritePrompt(const PromptTokens& prompt, JsonWriter& json) const;
  void WriteSummary(const Progress& progress, bool with_usage, bool is_last, JsonWriter& json) const;

  ReplyFormat format_;
  LogprobsWriter logprobs_;
  std::string head_;  // What every chunk starts with, up to its first choice.
  bool started_ = false;
  std::vector<int64_t> text_offsets_;  // By choice.
};

// OpenAI's error object.
std::string ErrorBody(int http_status, std::string_view message);
// The events that end a stream which has failed.
std::string ErrorEvents(int http_status, std::string_view message);

}  // namespace baton::router

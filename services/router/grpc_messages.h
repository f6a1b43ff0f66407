// Conversions between the messages of inference.proto and the generation layer's structs.
#pragma once

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"

namespace baton::router {

absl::StatusOr<GenerationRequest> ReadGenerateRequest(const v1::GenerateRequest& message);

// Writes the replies to one request.
class GenerateReplyWriter {
 public:
  // `model` must outlive this.
  GenerateReplyWriter(const v1::GenerateRequest& request, const ServedModel& model);

  v1::GenerateResponse Write(ChoiceDelta delta, const Progress& progress);

 private:
  void WritePrompt(const PromptTokens& prompt, v1::GenerateResponse& reply) const;
  void WritePosition(TokenId token, const Logprobs& logprobs, v1::PositionLogprobs& out) const;
  void WriteToken(TokenLogprob entry, int rank, v1::TokenLogprob& out) const;

  const Tokenizer* tokenizer_;
  bool return_prompt_token_ids_;
  bool return_trace_;
  bool started_ = false;
};

}  // namespace baton::router

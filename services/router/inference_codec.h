// Conversions between the messages of inference.proto and the generation layer's structs.
#pragma once

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/v1/inference.pb.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"

namespace baton::router {

// A GenerateCall's codec.
class InferenceCodec {
 public:
  using Reply = v1::GenerateResponse;

  explicit InferenceCodec(v1::GenerateRequest request) : request_(std::move(request)) {}

  absl::StatusOr<GenerationRequest> Read() const;
  // `model` must outlive this.
  void Bind(const ServedModel& model) { tokenizer_ = model.tokenizer ? &*model.tokenizer : nullptr; }
  void Write(ChoiceDelta delta, const Progress& progress, std::vector<Reply>& replies);

 private:
  void WritePrompt(const PromptTokens& prompt, v1::GenerateResponse& reply) const;
  void WritePosition(TokenId token, const Logprobs& logprobs, v1::PositionLogprobs& out) const;
  void WriteToken(TokenLogprob entry, int rank, v1::TokenLogprob& out) const;

  v1::GenerateRequest request_;
  const Tokenizer* tokenizer_ = nullptr;
  bool started_ = false;
};

}  // namespace baton::router

// Conversions between the messages of vLLM's Generate and the generation layer's structs.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"
#include "vllm/vllm_engine.pb.h"

namespace baton::router {

namespace vllm_api = ::vllm::grpc::engine;

// A GenerateCall's codec.
class VllmCodec {
 public:
  using Reply = vllm_api::GenerateResponse;

  VllmCodec(vllm_api::GenerateRequest request, std::string model);

  absl::StatusOr<GenerationRequest> Read() const;
  void Bind(const ServedModel& /*model*/) {}
  void Write(ChoiceDelta delta, const Progress& progress, std::vector<Reply>& replies);
  void WriteAborted(std::vector<Reply>& replies);

 private:
  void WriteComplete(int index, const char* finish_reason, std::vector<Reply>& replies);

  vllm_api::GenerateRequest request_;
  std::string model_;
  std::vector<ChoiceDelta> choices_;  // Each is all of its deltas so far.
  Usage usage_;
};

}  // namespace baton::router

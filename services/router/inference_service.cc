// NewInferenceApi.
#include <atomic>
#include <memory>

#include "baton/v1/inference.grpc.pb.h"
#include "services/router/grpc_api.h"
#include "services/router/grpc_call.h"
#include "services/router/inference_codec.h"

namespace baton::router {
namespace {

class InferenceService final : public GrpcApi, public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Generator& generator) : generator_(generator) {}

  grpc::Service* service() override { return this; }
  int open_calls() const override { return open_calls_; }

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(grpc::CallbackServerContext* context,
                                                           const v1::GenerateRequest* request) override {
    const auto call = std::make_shared<GenerateCall<InferenceCodec>>(
        generator_, OpenCall(generator_, *context, "/baton.v1.Inference/Generate"), InferenceCodec(*request));
    ++open_calls_;
    call->Begin(*context, [this] { --open_calls_; });
    return call.get();
  }

 private:
  Generator& generator_;
  std::atomic<int> open_calls_ = 0;
};

}  // namespace

std::unique_ptr<GrpcApi> NewInferenceApi(Generator& generator) {
  return std::make_unique<InferenceService>(generator);
}

}  // namespace baton::router

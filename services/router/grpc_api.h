// The router's gRPC services.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>

#include "services/router/generator.h"
#include "services/router/model_catalog.h"

namespace baton::router {

inline constexpr const char* kInferenceServiceName = "baton.v1.Inference";
inline constexpr const char* kVllmServiceName = "vllm.grpc.engine.VllmEngine";

class GrpcApi {
 public:
  virtual ~GrpcApi() = default;

  virtual grpc::Service* service() = 0;
  // Includes those whose generation has ended but whose client is still reading.
  virtual int open_calls() const = 0;
};

// The arguments must outlive the result.
std::unique_ptr<GrpcApi> NewInferenceApi(Generator& generator);
// Its messages name no model, so it serves the first.
std::unique_ptr<GrpcApi> NewVllmApi(Generator& generator, const ModelCatalog& models);

}  // namespace baton::router

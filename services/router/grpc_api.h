// The service baton.v1.Inference.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>

#include "services/router/generator.h"

namespace baton::router {

inline constexpr const char* kInferenceServiceName = "baton.v1.Inference";

class GrpcApi {
 public:
  // `generator` must outlive this.
  static std::unique_ptr<GrpcApi> Create(Generator& generator);
  virtual ~GrpcApi() = default;

  virtual grpc::Service* service() = 0;
  // Includes those whose generation has ended but whose client is still reading.
  virtual int open_calls() const = 0;
};

}  // namespace baton::router

// A client of baton.v1.Inference.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/address.h"
#include "services/cli/bench_serve/client.h"

namespace baton::bench {

// `settings.extra_body` holds fields of a GenerateRequest.
absl::StatusOr<std::unique_ptr<Client>> NewGrpcClient(const Address& address,
                                                      const RequestSettings& settings);

}  // namespace baton::bench

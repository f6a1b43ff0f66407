// A client of any server with OpenAI's API.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/client.h"
#include "services/cli/bench_serve/http_pool.h"
#include "services/cli/bench_serve/openai_json.h"

namespace baton::bench {

// Never empty. Cancelled once `stop_requested`.
absl::StatusOr<std::vector<ServedModel>> ListModels(HttpPool& pool,
                                                    const std::function<bool()>& stop_requested);

std::unique_ptr<Client> NewOpenAiClient(std::unique_ptr<HttpPool> pool, std::string route,
                                        const RequestSettings& settings);

}  // namespace baton::bench

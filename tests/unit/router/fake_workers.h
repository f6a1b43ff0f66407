// Identities and requests for tests of the dispatcher.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/core/request.h"
#include "services/router/dispatch/worker_table.h"

namespace baton::router {

inline constexpr const char* kModel = "org/model";

inline std::string AddressOf(uint64_t worker) { return absl::StrCat("10.0.0.", worker, ":8100"); }

inline WorkerIdentity MakeIdentity(uint64_t worker, WorkerRole role) {
  return {.role = role,
          .incarnation = absl::StrCat("incarnation-", worker),
          .model = kModel,
          .numerics_id = "cpu",
          .fingerprint = {{"weights", "w1"}},
          .limits = {.vocab_size = 1000, .max_model_len = 512}};
}

inline Request MakeRequest(int prompt_tokens, int n = 1, int max_tokens = 16) {
  Request request{.prompt = std::vector<TokenId>(prompt_tokens, 7), .sampling = {.max_tokens = max_tokens}};
  for (int index = 0; index < n; ++index) request.choices.push_back({.index = index});
  return request;
}

}  // namespace baton::router

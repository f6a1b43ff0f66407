// Costs with which a test can work out a time by hand.
#pragma once

#include "services/cli/bench_plan/costs.h"

namespace baton::planning {

inline Costs RoundCosts() {
  return {.worker = {.block_size = 16,
                     .kv_cache_tokens = 8192,
                     .max_model_len = 4096,
                     .max_num_seqs = 64,
                     .max_num_batched_tokens = 256,
                     .reuses_answers = true},
          .step = {.fixed_seconds = 0.010, .knee_rows = 6, .row_seconds = 0.001},
          .request_seconds = 0.002,
          .transfer = CopyCosts{.latency_seconds = 0.003, .token_seconds = 0.0001}};
}

}  // namespace baton::planning

// How long a worker's steps and copies take. docs/planning.md explains each term.
#pragma once

#include <optional>
#include <string>

#include "engine/core/step.h"

namespace baton::planning {

// All that a step's time depends on.
struct StepShape {
  double rows = 0;
  double samples = 0;
  // Summed over the rows of each kind: the positions that the row attends to.
  double prompt_reads = 0;
  double decode_reads = 0;

  void AddSpan(int first_position, int num_rows, bool is_prompt);
};

StepShape ShapeOf(const StepPlan& plan);

struct StepCosts {
  double fixed_seconds = 0;  // Mostly the reading of the weights, which hides the first `knee_rows` rows.
  double knee_rows = 0;
  double row_seconds = 0;
  double sample_seconds = 0;
  double prompt_read_seconds = 0;
  double decode_read_seconds = 0;

  double Seconds(const StepShape& shape) const;
};

struct CopyCosts {
  double latency_seconds = 0;
  double token_seconds = 0;
};

// Each is the worker flag of the same name, unless it says otherwise.
struct WorkerSettings {
  int block_size = 0;
  int kv_cache_tokens = 0;
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  bool enable_prefix_caching = true;
  // Whether a later prompt can use the KV of generated tokens, which depends on the device.
  bool reuses_answers = false;
  int host_cache_tokens = 0;  // What --kv-offloading-size holds.
};

struct Costs {
  bool fitted = false;  // To measurements, by Baton. Otherwise somebody derived them.
  std::string description;
  WorkerSettings worker;
  StepCosts step;
  double request_seconds = 0;         // What a first token takes beyond its steps.
  std::optional<CopyCosts> transfer;  // From a prefill worker to a decode worker. Unset if not known.
  double host_token_seconds = 0;      // To or from host memory. It is the user's figure, and never fitted.
};

}  // namespace baton::planning

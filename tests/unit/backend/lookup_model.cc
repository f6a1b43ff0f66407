#include "tests/unit/backend/lookup_model.h"

#include <array>

#include "base/status.h"
#include "engine/runtime/device.h"
#include "tests/support/backend/devices.h"

namespace baton {

absl::StatusOr<std::unique_ptr<Backend>> StartLookupModel(
    std::string_view device, int vocab_size, absl::FunctionRef<absl::StatusOr<Matrix>(Backend&)> load_head) {
  const StepLimits limits{.max_rows = kLookupMaxSamples,
                          .max_spans = kLookupMaxSamples,
                          .max_samples = kLookupMaxSamples,
                          .max_edits = 8192,
                          .max_positions = 4096};
  ABSL_ASSIGN_OR_RETURN(
      auto backend,
      CreateBackend(
          device,
          {.limits = limits, .vocab_size = vocab_size, .num_heads = 1, .head_dim = 64, .threads = 2}));

  std::vector<float> identity(size_t{kLookupColumns} * vocab_size);
  for (int token = 0; token < kLookupColumns; ++token) identity[token * kLookupColumns + token] = 1;
  ABSL_ASSIGN_OR_RETURN(const Matrix table, backend->LoadMatrix(std::array{AsTensor(identity, vocab_size)}));
  ABSL_ASSIGN_OR_RETURN(const Matrix head, load_head(*backend));
  ABSL_ASSIGN_OR_RETURN(const Activation one_hot, backend->NewActivation(kLookupColumns));

  const KvLayout unused_pool{
      {{.tokens_per_block = kLookupColumns, .bytes_per_block = 16384, .num_blocks = 1}}};
  ABSL_RETURN_IF_ERROR(backend->Start(unused_pool, [=](Ops& ops) {
    ops.Embed(table, one_hot);
    ops.Logits(one_hot, head);
  }));
  return backend;
}

StepPlan LookupPlan(int columns) {
  StepPlan plan{.spans = {{.num_rows = columns, .is_prompt = true}},
                .tables = {{.starts = {0, 1}, .blocks = {0}}}};
  for (int column = 0; column < columns; ++column) {
    plan.tokens.push_back(column);
    plan.logit_rows.push_back(column);
  }
  return plan;
}

}  // namespace baton

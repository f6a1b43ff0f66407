// Picks rows of a matrix: the embedding lookup, and the rows that need logits.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct GatherRowsParams {
  const Bf16* table = nullptr;
  // The table's row for each row of `out`; rows beyond the list become zeros. A negative id stands for
  // pending_ids[-1 - id].
  const DeviceList<int32_t>* ids = nullptr;
  const int32_t* pending_ids = nullptr;
  Bf16* out = nullptr;
  int rows = 0;
  int width = 0;
  // The ids that the table has. The others get zeros.
  int first_id = 0;
  int num_ids = INT32_MAX;
};

cudaError_t LaunchGatherRows(const GatherRowsParams& params, Stream stream);

}  // namespace baton::cuda

// The target's hidden states, which are cached for a drafting model.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct HiddenStatesParams {
  Bf16* values = nullptr;  // [row][width]
  int rows = 0;
  int width = 0;
  Bf16* cache = nullptr;  // [block][tokens_per_block][width]
  int tokens_per_block = 0;
  const DeviceList<int32_t>* positions = nullptr;  // Rows beyond the list are left alone.
  const DeviceList<int32_t>* block_tables = nullptr;
  const DeviceList<int32_t>* table_starts = nullptr;  // For each row.
};

cudaError_t LaunchStoreStates(const HiddenStatesParams& params, Stream stream);
// Each row gets the state of the position before its own. Before the first are zeros.
cudaError_t LaunchReadPreviousStates(const HiddenStatesParams& params, Stream stream);

}  // namespace baton::cuda

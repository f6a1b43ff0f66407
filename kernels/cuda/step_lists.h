// What a step's buffer starts with: DeviceLists at fixed addresses, which is all that a captured graph knows
// of a step.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/low_rank.h"
#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct StepLists {
  DeviceList<int32_t> tokens;
  DeviceList<int32_t> positions;
  DeviceList<int32_t> logit_rows;
  DeviceList<AdapterTile> adapter_tiles;
};

// One of these for each cache group follows the StepLists.
struct GroupLists {
  int32_t tokens_per_block = 0;
  DeviceList<RowPlace> places;
  DeviceList<int32_t> block_tables;
  DeviceList<int32_t> table_starts;  // For each row, where its sequence's block table starts.
  // The rest is for the groups that Attention or LatentAttention uses.
  DeviceList<int32_t> queue_starts;
  DeviceList<DecodeTask> tasks;
  DeviceList<DecodeMerge> merges;
};

}  // namespace baton::cuda

// The device memory of LoRA adapters: their slots, and the workspace between shrink and expand.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/adapter_site.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/low_rank.h"

namespace baton::cuda {

class AdapterSlots {
 public:
  absl::Status Allocate(int slots, int64_t slot_values, DeviceArena& arena, cudaStream_t arena_stream);
  absl::Status AllocateWorkspace(int64_t floats, DeviceArena& arena);

  int size() const { return slots_; }
  // From a stream of its own, so that no step waits for it. Blocks until it is done.
  absl::Status Write(int slot, std::span<const uint16_t> values) const;
  // All but the tiles, the input and the output.
  LowRankParams ParamsFor(const AdapterSite& site) const;

 private:
  int slots_ = 0;
  int64_t slot_values_ = 0;
  Bf16* values_ = nullptr;
  float* shrunk_ = nullptr;
  OwnedStream stream_;
};

}  // namespace baton::cuda

#include "engine/backend/cuda/adapter_slots.h"

#include <algorithm>

#include "base/status.h"

namespace baton::cuda {

static_assert(AdapterSite::kMaxParts == kLowRankParts && AdapterSite::kAlignment % kChunkValues == 0);
static_assert(kAdapterRankMultiple % kLowRankStep == 0);

absl::Status AdapterSlots::Allocate(int slots, int64_t slot_values, DeviceArena& arena,
                                    cudaStream_t arena_stream) {
  ABSL_ASSIGN_OR_RETURN(values_,
                        arena.Allocate<Bf16>(slots * slot_values, "--max-loras adapters of --max-lora-rank"));
  ABSL_ASSIGN_OR_RETURN(stream_, NewStream());
  slots_ = slots;
  slot_values_ = slot_values;
  // The arena's zeros must not land on an adapter.
  return CudaStatus(cudaStreamSynchronize(arena_stream), "clearing the adapters' memory");
}

absl::Status AdapterSlots::AllocateWorkspace(int64_t floats, DeviceArena& arena) {
  ABSL_ASSIGN_OR_RETURN(shrunk_, arena.Allocate<float>(floats, "the adapters' workspace"));
  return absl::OkStatus();
}

absl::Status AdapterSlots::Write(int slot, std::span<const uint16_t> values) const {
  if (slot < 0 || slot >= slots_ || std::ssize(values) != slot_values_) {
    return InvalidArgument("there is no adapter slot ", slot, " of ", values.size(), " values");
  }
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemcpyAsync(values_ + slot * slot_values_, values.data(),
                                                  values.size_bytes(), cudaMemcpyHostToDevice, stream_.get()),
                                  "uploading an adapter"));
  return CudaStatus(cudaStreamSynchronize(stream_.get()), "uploading an adapter");
}

LowRankParams AdapterSlots::ParamsFor(const AdapterSite& site) const {
  LowRankParams params{.ranks = reinterpret_cast<const uint16_t*>(values_ + site.Rank(0)),
                       .down = values_ + site.Down(0),
                       .up = values_ + site.Up(0),
                       .slot_values = slot_values_,
                       .max_rank = site.max_rank,
                       .inputs = site.inputs,
                       .parts = site.parts,
                       .shrunk = shrunk_};
  std::ranges::copy(site.first_outputs, params.first_outputs);
  return params;
}

}  // namespace baton::cuda

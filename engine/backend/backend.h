// The one interface between models and hardware. A model loads its weights into a Backend and describes its
// forward pass as calls on Ops; the step loop then launches plans.
//
// The same-answer promise rests here: every value that a back end computes for a position depends on that
// position's own prefix and nothing else. Not on the other rows of the step, their number, where a span
// starts, which blocks hold the KV, what unused KV holds, or the thread count.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/rank_exchange.h"
#include "base/shard.h"
#include "engine/backend/operands.h"  // IWYU pragma: export
#include "engine/backend/ops.h"       // IWYU pragma: export
#include "engine/core/host_copies.h"
#include "engine/core/kv_layout.h"
#include "engine/core/step.h"

namespace baton {

struct BackendOptions {
  StepLimits limits;
  int vocab_size = 0;
  // The largest of any layer, to size workspaces.
  int num_heads = 0;
  int head_dim = 0;
  int threads = 1;  // Host threads, for computing on the CPU and for loading weights.
  int gpu_index = 0;
  DType kv_type = DType::kBf16;  // Or kFp8 or kNvfp4.

  // With several ranks, each has a back end and launches the same steps. Only the leader's samples, so the
  // others need no edits or masks, and their results hold no tokens.
  Shard shard;
  // For the CPU and for GPUs. They outlive the back end, and are first used in Start.
  RankExchange* exchange = nullptr;
  StreamExchange* stream_exchange = nullptr;
};

struct BackendInfo {
  std::string device;  // For people: "cpu (AVX2, 2 threads)", "cuda:0 (NVIDIA H100 80GB HBM3)".
  // Back ends with equal ids give bit-equal results. Names the kernels' version and the hardware kind.
  std::string numerics_id;
  // The order of values within a cache tile. Back ends exchange blocks only if it is equal.
  std::string kv_tile_format;
  // Whether a position's KV has the same bits as a prompt position and as a generated one.
  bool decode_matches_prefill = false;
  bool pool_is_on_gpu = false;
};

struct MemoryUse {
  uint64_t total_bytes = 0;      // Of the GPU, or of the host within the cgroup's limit.
  uint64_t available_bytes = 0;  // That could be allocated now.
  uint64_t own_bytes = 0;        // That this back end has allocated.
};

// Set up on one thread: create weights and activations, then Start. A failed allocation is ResourceExhausted,
// and a shape that the kernels lack is Unimplemented; each says what was asked for.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual BackendInfo Info() const = 0;
  virtual MemoryUse Memory() const = 0;

  // The parts have equal columns and are stacked by rows. They need not outlive the call.
  virtual absl::StatusOr<Matrix> LoadMatrix(std::span<const HostTensor> parts) = 0;
  // Likewise from parts in kFp8, with the scales of the whole stack.
  virtual absl::StatusOr<Matrix> LoadFp8Matrix(std::span<const HostTensor> parts, MatrixFormat format,
                                               std::span<const float> scales) = 0;
  // Likewise from packed parts, which are alike in all but their rows.
  virtual absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> parts) = 0;
  // Turns a bf16 matrix into kFp8Rows, and frees it.
  virtual absl::StatusOr<Matrix> Quantize(const Matrix& matrix) = 0;
  // The parts, each of one row, are joined end to end.
  virtual absl::StatusOr<Vector> LoadVector(std::span<const HostTensor> parts) = 0;
  // Values uniform in +-`amplitude`, made in place, and the same in every process for one `seed`.
  virtual absl::StatusOr<Matrix> RandomMatrix(int rows, int columns, float amplitude, uint64_t seed) = 0;
  // `cos_sin` is [position][cosines, then sines][rotary_dim / 2].
  virtual absl::StatusOr<RopeTable> LoadRopeTable(std::span<const float> cos_sin, int rotary_dim) = 0;
  virtual absl::StatusOr<Activation> NewActivation(int width) = 0;

  // The host tier's memory, if there is to be one. On a GPU it is pinned.
  virtual absl::Status AllocateHostPool(uint64_t bytes) = 0;

  // Slots of `slot_values` each, if any matrix has an AdapterSite.
  virtual absl::Status AllocateAdapters(int slots, int64_t slot_values) = 0;
  // Fills a slot that no step in flight uses, and blocks until that is done. Called by one thread at a time,
  // perhaps during Launch and Wait.
  virtual absl::Status WriteAdapter(int slot, std::span<const uint16_t> values) = 0;

  // The pass for the steps that are guessing. Comes before Start.
  virtual void SetGuessingPass(const ForwardPass& guess) = 0;

  // What Start will allocate on a GPU beside the pool, for a layout with these groups, of any size.
  virtual absl::StatusOr<uint64_t> WorkspaceBytes(const KvLayout& /*layout*/,
                                                  const ForwardPass& /*forward*/) const {
    return 0;
  }

  // Allocates the pool, checks that the kernels can run `forward`, and warms up. Afterwards the back end
  // allocates no device memory.
  virtual absl::Status Start(const KvLayout& layout, ForwardPass forward) = 0;
  // The pool, for the transport. On a GPU this is device memory: one whole cudaMalloc allocation.
  virtual std::span<std::byte> Pool() = 0;

  // Steps run in the order of their launch, and at most kMaxStepsInFlight are launched and not yet waited
  // for. Launch does not block on the device, so a back end that computes on the host does so in Wait.
  static constexpr int kMaxStepsInFlight = 2;
  virtual absl::Status Launch(StepPlan plan) = 0;
  // A step that needs masks stops short of sampling until it has them: MaskWords(vocab_size) words each.
  // Called after its Launch and the earlier steps' Waits, on the waiting thread. The next Launch comes after
  // this.
  virtual absl::Status SupplyMasks(std::span<const uint32_t> masks) = 0;
  // Blocks until the oldest launched step has finished, its KV written. Called once after each Launch,
  // perhaps on another thread and during the next Launch. After an error the back end is unusable.
  virtual absl::StatusOr<StepResult> Wait() = 0;

  // Runs one batch of copies between the two pools, and blocks until it has finished. It neither waits for
  // steps nor holds them up, so it is called on a thread of its own, and during Launch and Wait.
  virtual absl::Status CopyHostBlocks(const HostCopies& copies) = 0;

  // The last step's raw logits, [logit row][vocab_size], to compare with a reference. No step is in flight.
  virtual absl::StatusOr<std::vector<float>> ReadLogits() = 0;
};

}  // namespace baton

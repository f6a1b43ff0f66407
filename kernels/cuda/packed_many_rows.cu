// A packed product on the warpgroup tensor cores.
//
// One warp fetches, and each of eight expands an octet of both panels, a few steps ahead of the products that
// read them from its registers. A block takes tile after tile through one ring. Where tiles are too few to
// fill the GPU, their parts are taken one by one, and another kernel adds them up.
#include <algorithm>

#include "kernels/cuda/packed_octet.cuh"
#include "kernels/cuda/packed_tiles.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
// Named, or the pass for sm_80 would find its contents unused.
namespace packed_many_rows {

constexpr int kMultiplyingWarps = PackedLayout::kPanelOctets;
constexpr int kThreads = (kMultiplyingWarps + 1) * kWarpSize;
constexpr int kInputPanels = PackedLayout::kStageInputs / kPanelColumns;

struct ManyRowsJob : PackedJob {
  CUtensorMap in_map;
  int buffer_bytes = 0;
  int splits = 0;  // Turns for each tile.
  int turns = 0;
};

// As StartProduct in hopper.cuh, which has the wider ones.
template <int kTiles>
__device__ void StartStep(float (&sums)[kTiles][4], const uint32_t (&a)[4], uint64_t b, bool adds) {
  if constexpr (kTiles > 4) {
    StartProduct<Along::kRows>(sums, a, b, adds);
  } else {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %21, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19}, %20, adds, 1, 1, 0; }"
        : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[0][2]), "+f"(sums[0][3]), "+f"(sums[1][0]),
          "+f"(sums[1][1]), "+f"(sums[1][2]), "+f"(sums[1][3]), "+f"(sums[2][0]), "+f"(sums[2][1]),
          "+f"(sums[2][2]), "+f"(sums[2][3]), "+f"(sums[3][0]), "+f"(sums[3][1]), "+f"(sums[3][2]),
          "+f"(sums[3][3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0));
  }
}

// A stage of the ring holds the inputs, and then the weights.
template <typename Octet, int kRows>
class Tile {
 public:
  static constexpr int kBuffers = kRows == 32 ? 6 : 4;
  static constexpr int kBlocksPerMultiprocessor = kRows == 32 ? 2 : 1;
  static constexpr int kInputBytes = kInputPanels * kRows * kPanelRowBytes;
  static constexpr int kThreadCount = kRows == 128 ? kThreads - kWarpSize + kWarpgroupThreads : kThreads;
  using Stages = Ring<kBuffers>;

  static __device__ void Run(const ManyRowsJob& job) {
    const Stages ring(AlignedShared(0), job.buffer_bytes, AlignedShared(kBuffers * job.buffer_bytes));
    if (threadIdx.x == 0) {
      PrefetchMap(job.in_map);
      ring.Initialise(1, kMultiplyingWarps);
    }
    __syncthreads();
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    if (warp < kMultiplyingWarps) {
      if constexpr (kRows == 128) TakeRegisters<224>();
      Multiply(job, ring, warp);
    } else {
      if constexpr (kRows == 128) GiveUpRegisters<56>();
      if (warp == kMultiplyingWarps) Fetch(job, ring);
    }
  }

 private:
  // Of row tiles that take their turns together, so that their inputs and the weights stay in the cache.
  static constexpr int kBandTiles = 8;
  static constexpr int kBatchSteps = PackedLayout::kStageSteps / 2;
  using Sums = float[kRows / 8][4];

  // A tile, or one part of it.
  struct Turn {
    PackedRows rows;
    int pair;
    int part;
    int first_stage;
    int stages;
  };

  template <typename Visit>
  static __device__ void ForEachTurn(const ManyRowsJob& job, Visit visit) {
    const int stages = job.weights.layout.stages;
    const int turn_stages = job.splits == 1 ? stages : job.part_stages;
    for (int turn = blockIdx.x; turn < job.turns; turn += gridDim.x) {
      const int tile = turn / job.splits;
      const int part = turn - tile * job.splits;
      const int first = tile / (kBandTiles * job.panel_pairs) * kBandTiles;
      const int within = tile - first * job.panel_pairs;
      const int height = min(kBandTiles, job.row_tiles - first);
      const PackedRows rows = FindPackedRows<kRows>(job, first + within % height);
      if (rows.count <= 0) continue;
      visit(Turn{rows, within / height, part, part * turn_stages,
                 min(turn_stages, stages - part * turn_stages)});
    }
  }

  static __device__ void Fetch(const ManyRowsJob& job, Stages ring) {
    const int panel_bytes = PackedLayout::kPanelOctets * job.weights.layout.octet_bytes;
    const CachePolicy policy = job.rows <= kRows ? CachePolicy::EvictFirst() : CachePolicy::Normal();
    bool is_first = true;
    if (job.expert_starts != nullptr) WaitForEarlierKernels();
    ForEachTurn(job, [&](const Turn& turn) {
      const std::byte* left = PanelData(job, turn.rows.expert, turn.pair, 0) + turn.first_stage * panel_bytes;
      const std::byte* right =
          PanelData(job, turn.rows.expert, turn.pair, 1) + turn.first_stage * panel_bytes;
      const auto fetch_weights = [&](const Stages& at, int stage) {
        if (!IsElected()) return;
        at.filled().ArriveAndExpect(kInputBytes + 2 * panel_bytes);
        const uint32_t address = at.buffer() + kInputBytes;
        CopyRun(address, left + stage * panel_bytes, panel_bytes, at.filled(), policy);
        CopyRun(address + panel_bytes, right + stage * panel_bytes, panel_bytes, at.filled(), policy);
      };
      int fetched = 0;
      if (is_first) {
#pragma unroll 1
        for (Stages ahead = ring; fetched < min(kBuffers, turn.stages); ahead.Advance())
          fetch_weights(ahead, fetched++);
        WaitForEarlierKernels();
        is_first = false;
      }
#pragma unroll 1
      for (int stage = 0; stage < turn.stages; ++stage, ring.Advance()) {
        if (stage >= fetched) {
          ring.WaitUntilEmpty();
          fetch_weights(ring, stage);
        }
        if (!IsElected()) continue;
#pragma unroll
        for (int panel = 0; panel < kInputPanels; ++panel) {
          CopyBox(ring.buffer() + panel * kRows * kPanelRowBytes, job.in_map, turn.rows.first,
                  ((turn.first_stage + stage) * kInputPanels + panel) * kPanelRowBytes, ring.filled(),
                  CachePolicy::Normal());
        }
      }
    });
    LetNextKernelStart();
  }

  // A stage is released once the next one's products have started.
  static __device__ void SumPart(const PackedLayout& layout, Stages& ring, int warp, int stages, Sums& sums) {
    constexpr int kPanelSteps = kPanelColumns / PackedLayout::kStepInputs;
    Stages behind = ring;
    uint32_t expanded[2][kBatchSteps][4];
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
      ring.WaitUntilFull();
      Octet left, right;
      left.Load(ring.buffer() + kInputBytes + warp * layout.octet_bytes);
      right.Load(ring.buffer() + kInputBytes + (PackedLayout::kPanelOctets + warp) * layout.octet_bytes);
      const PanelOperand in{ring.buffer()};
#pragma unroll
      for (int first = 0; first < PackedLayout::kStageSteps; first += kBatchSteps) {
        auto& batch = expanded[first / kBatchSteps % 2];
#pragma unroll
        for (int i = 0; i < kBatchSteps; ++i) {
          left.Expand(layout, first + i, batch[i][0], batch[i][2]);
          right.Expand(layout, first + i, batch[i][1], batch[i][3]);
          for (uint32_t& pair : batch[i]) asm volatile("" : "+r"(pair));
        }
        OpenProductGroup();
#pragma unroll
        for (int step = first; step < first + kBatchSteps; ++step) {
          const int byte = step / kPanelSteps * kRows * kPanelRowBytes +
                           step % kPanelSteps * PackedLayout::kStepInputs * sizeof(Bf16);
          StartStep(sums, batch[step - first], in.Descriptor(byte), stage > 0 || step > 0);
        }
        CloseProductGroup();
        WaitForProducts<1>();
        if (first == 0 && stage > 0) behind.FinishReading();
      }
    }
    WaitForProducts<0>(sums);
    behind.FinishReading();
  }

  static __device__ void Multiply(const ManyRowsJob& job, Stages ring, int warp) {
    const PackedLayout& layout = job.weights.layout;
    WaitForEarlierKernels();
    LetNextKernelStart();
    ForEachTurn(job, [&](const Turn& turn) {
      const PackedOutputs outputs(job, turn.rows, turn.pair, warp);
      Sums total = {};
      Sums part = {};
      for (int first = 0; first < turn.stages; first += job.part_stages) {
        Pin(part);
        SumPart(layout, ring, warp, min(job.part_stages, turn.stages - first), part);
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) total[i / 4][i % 4] += part[i / 4][i % 4];
      }
      if (job.partials == nullptr) return outputs.Store(job.is_gated, 0, total);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        if (8 * i >= turn.rows.count) break;
        *PartialSums(job, turn.rows.first / 8 + i, turn.pair, turn.part) = {total[i][0], total[i][1],
                                                                            total[i][2], total[i][3]};
      }
    });
  }
};

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreadCount, Tile::kBlocksPerMultiprocessor)
    PackedManyRows(const __grid_constant__ ManyRowsJob job) {
  if constexpr (kCompilingForHopper) Tile::Run(job);
}

template <typename Octet, int kRows>
cudaError_t LaunchTiles(const PackedJob& product, Stream stream) {
  using Shape = Tile<Octet, kRows>;
  ManyRowsJob job{product};
  const PackedLayout& layout = job.weights.layout;
  const int bytes = Shape::kInputBytes + 2 * PackedLayout::kPanelOctets * layout.octet_bytes;
  job.buffer_bytes = BlocksFor(bytes, kPanelAlignment) * kPanelAlignment;
  if (const cudaError_t error = MapMatrix(job.in, job.rows, layout.inputs * sizeof(Bf16), kRows, &job.in_map))
    return error;
  job.splits = job.partials != nullptr ? FilledParts(job) : 1;
  job.turns = job.row_tiles * job.panel_pairs * job.splits;
  const int blocks = std::min(job.turns, stream.multiprocessors * Shape::kBlocksPerMultiprocessor);
  const int shared_bytes =
      kPanelAlignment + Shape::kBuffers * job.buffer_bytes + Shape::Stages::kBarrierBytes;
  return Launch(PackedManyRows<Shape>, {dim3(blocks), Shape::kThreadCount, shared_bytes}, job, stream);
}

}  // namespace packed_many_rows

cudaError_t LaunchPackedManyRows(PackedTile tile, const PackedJob& job, Stream stream) {
  using namespace packed_many_rows;
  return WithOctetOf(job.weights.layout, [&]<typename Octet>(Octet) {
    if (tile == PackedTile::k32) return LaunchTiles<Octet, 32>(job, stream);
    return tile == PackedTile::k64 ? LaunchTiles<Octet, 64>(job, stream)
                                   : LaunchTiles<Octet, 128>(job, stream);
  });
}

}  // namespace baton::cuda

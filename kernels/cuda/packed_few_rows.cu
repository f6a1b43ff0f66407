// A packed product that is as fast as its weights can be read.
//
// A warp takes a strip of 32 outputs, and one part of the inputs. It has rings of its own for the weights and
// for the inputs, so it meets the other warps only to add up the parts. A block takes a third of the shared
// memory: the next product's blocks fill their rings beside it, while the kernels between the two run.
#include <algorithm>

#include "kernels/cuda/packed_octet.cuh"
#include "kernels/cuda/packed_tiles.cuh"
#include "kernels/cuda/shared_rows.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

// Named, or the pass for sm_80 would find its contents unused.
namespace packed_few_rows {

constexpr int kWarps = kMaxPackedParts;
constexpr int kStripOctets = 2;  // Of each panel.
constexpr int kPairStrips = PackedLayout::kPanelOctets / kStripOctets;
constexpr int kMinBuffers = 2;
constexpr int kInputBuffers = 2;
constexpr int kSharedBytes = 76 << 10;  // Deeper rings are no faster.

using Rows = SharedRows<PackedLayout::kStageInputs>;

// A warp's shared memory holds its inputs, its weights and their barriers.
struct FewRowsJob : PackedJob {
  int buffers = 0;
  int warp_bytes = 0;
};

class WeightRing {
 public:
  static __host__ __device__ int BufferBytes(const PackedLayout& layout) {
    return 2 * kStripOctets * layout.octet_bytes;
  }

  __device__ WeightRing(const FewRowsJob& job, uint32_t address, int expert, int strip, int first_stage)
      : job_(job), address_(address) {
    const int octet = first_stage * PackedLayout::kPanelOctets + strip % kPairStrips * kStripOctets;
#pragma unroll
    for (int side = 0; side < 2; ++side)
      sources_[side] = PanelData(job, expert, strip / kPairStrips, side) + octet * octet_bytes();
  }

  __device__ void Fill(int stages) {
    if (Lane() < job_.buffers) Filled(Lane()).Initialise(1);
    ShowWritesToEngines();
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < min(stages, job_.buffers); ++i) Fetch(i);
  }

  __device__ void WaitUntilFull() const { Filled(index_).Wait(laps_); }
  __device__ uint32_t Octet(int side, int octet) const {
    return Buffer(index_) + (side * kStripOctets + octet) * octet_bytes();
  }

  // The warp has read the buffer.
  __device__ void Advance(bool refills) {
    if (refills) Fetch(index_);
    if (++index_ < job_.buffers) return;
    index_ = 0;
    ++laps_;
  }

 private:
  __device__ int octet_bytes() const { return job_.weights.layout.octet_bytes; }
  __device__ uint32_t Buffer(int index) const { return address_ + index * BufferBytes(job_.weights.layout); }
  __device__ Barrier Filled(int index) const { return {Buffer(job_.buffers) + index * Barrier::kBytes}; }

  __device__ void Fetch(int index) {
    const int bytes = kStripOctets * octet_bytes();
    if (IsElected()) {
      Filled(index).ArriveAndExpect(2 * bytes);
      CopyRun(Buffer(index), sources_[0], bytes, Filled(index), CachePolicy::EvictFirst());
      CopyRun(Buffer(index) + bytes, sources_[1], bytes, Filled(index), CachePolicy::EvictFirst());
    }
    for (const std::byte*& source : sources_) source += PackedLayout::kPanelOctets * octet_bytes();
  }

  const FewRowsJob& job_;
  uint32_t address_;
  const std::byte* sources_[2];
  int index_ = 0;
  int laps_ = 0;
};

// Zeros stand for rows and inputs that the warp does not have.
template <int kRows>
class InputRing {
 public:
  static constexpr int kBufferBytes = kRows * Rows::kRowBytes;

  __device__ InputRing(const FewRowsJob& job, uint32_t address, const PackedRows& rows, int end_stage)
      : address_(address), read_offset_(Rows::Offset(Lane() % min(kRows, 8), Lane() / 8)) {
    const int inputs = job.weights.layout.inputs;
    const int chunk = Lane() % Rows::kChunks;
    const int stages = min(end_stage, BlocksFor(inputs - chunk * kChunkValues, PackedLayout::kStageInputs));
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int row = i * kRowsAtOnce + Lane() / Rows::kChunks;
      const int sorted = rows.first + min(row, rows.count - 1);
      const int64_t source = job.in_rows != nullptr ? job.in_rows[sorted] : sorted;
      Copy& copy = copies_[i];
      copy = {job.in + source * inputs + chunk * kChunkValues, Rows::Offset(row, chunk),
              row < rows.count ? stages : 0};
      // Or the compiler would work them out again at every stage.
      asm volatile("" : "+l"(copy.source), "+r"(copy.offset), "+r"(copy.end_stage));
    }
  }

  // Through the L1 cache, since warps with the same part read the same.
  __device__ void Fetch(int stage) const {
#pragma unroll
    for (const Copy& copy : copies_) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(Buffer(stage) + copy.offset),
                   "l"(copy.source + stage * PackedLayout::kStageInputs),
                   "r"(stage < copy.end_stage ? 16 : 0));
    }
    CloseCopyGroup();
  }

  // Eight rows of the stage's steps.
  __device__ void Load(int stage, int first_row, uint32_t (&in)[PackedLayout::kStageSteps / 2][4]) const {
#pragma unroll
    for (int i = 0; i < PackedLayout::kStageSteps / 2; ++i)
      LoadMatrices(in[i], Buffer(stage) + Rows::Move(read_offset_, first_row, 4 * i));
  }

 private:
  static constexpr int kRowsAtOnce = kWarpSize / Rows::kChunks;
  static constexpr int kCopies = kRows / kRowsAtOnce;

  struct Copy {
    const Bf16* source;
    uint32_t offset;
    int end_stage;
  };

  __device__ uint32_t Buffer(unsigned stage) const { return address_ + stage % kInputBuffers * kBufferBytes; }

  uint32_t address_;
  uint32_t read_offset_;
  Copy copies_[kCopies];
};

template <typename Octet, int kRows>
class Strip {
 public:
  static __device__ void Run(const FewRowsJob& job) {
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    const int part = warp & (job.parts - 1);
    const int strip = (blockIdx.x * kWarps + warp) >> (__ffs(job.parts) - 1);
    const int first = part * job.part_stages;
    const bool exists = strip < job.panel_pairs * kPairStrips;
    const int end = exists ? min(first + job.part_stages, job.weights.layout.stages) : first;
    if (job.expert_starts != nullptr) WaitForEarlierKernels();
    const PackedRows rows = FindPackedRows<kRows>(job, blockIdx.y);
    if (rows.count <= 0) return;

    const uint32_t memory = SharedBase() + warp * job.warp_bytes;
    WeightRing weights(job, memory + kInputBuffers * InputRing<kRows>::kBufferBytes, rows.expert, strip,
                       first);
    weights.Fill(end - first);
    const int octet = strip % kPairStrips * kStripOctets;
    const PackedOutputs outputs[kStripOctets] = {{job, rows, strip / kPairStrips, octet},
                                                 {job, rows, strip / kPairStrips, octet + 1}};
    const InputRing<kRows> inputs(job, memory, rows, end);
    WaitForEarlierKernels();
#pragma unroll
    for (int i = 0; i < kInputBuffers; ++i) inputs.Fetch(first + i);

    Sums sums = {};
#pragma unroll 1
    for (int stage = first; stage < end; ++stage) {
      if (stage + kLeadStages >= end) LetNextKernelStart();
      Inputs in;
      WaitForCopyGroups<kInputBuffers - 1>();
      __syncwarp();
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) inputs.Load(stage, 8 * tile, in[tile]);
      weights.WaitUntilFull();
      __syncwarp();
      inputs.Fetch(stage + kInputBuffers);
      AddStage(job.weights.layout, weights, in, sums);
      __syncwarp();
      weights.Advance(stage + job.buffers < end);
    }
    LetNextKernelStart();

    ShareSums(memory, sums);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      if (!exists || (i & (job.parts - 1)) != part) continue;
      float total[1][4] = {};
#pragma unroll
      for (int each = 0; each < kWarps; ++each) {
        const uint32_t address = SumsAddress(memory + (each - part) * job.warp_bytes, i);
        if (each < job.parts) AddTo(total[0], *static_cast<const float4*>(__cvta_shared_to_generic(address)));
      }
      outputs[i / kTiles].Store(job.is_gated, i % kTiles * 8, total);
    }
  }

 private:
  // The next kernel may start when a warp has this many stages to go.
  static constexpr int kLeadStages = 4;
  static constexpr int kTiles = BlocksFor(kRows, 8);
  static constexpr int kFragments = kStripOctets * kTiles;
  using Sums = float[kFragments][4];
  using Inputs = uint32_t[kTiles][PackedLayout::kStageSteps / 2][4];

  static __device__ void AddStage(const PackedLayout& layout, const WeightRing& weights, const Inputs& in,
                                  Sums& sums) {
    Octet octets[kStripOctets][2];
#pragma unroll
    for (int i = 0; i < 2 * kStripOctets; ++i) octets[i / 2][i % 2].Load(weights.Octet(i % 2, i / 2));
#pragma unroll
    for (int step = 0; step < PackedLayout::kStageSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kStripOctets; ++i) {
        uint32_t expanded[4];
        octets[i][0].Expand(layout, step, expanded[0], expanded[2]);
        octets[i][1].Expand(layout, step, expanded[1], expanded[3]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          const uint32_t* pair = in[tile][step / 2] + step % 2 * 2;
          MultiplyAdd(sums[i * kTiles + tile], expanded, pair[0], pair[1]);
        }
      }
    }
  }

  // In place of the warp's rings.
  static __device__ uint32_t SumsAddress(uint32_t memory, int fragment) {
    return memory + (fragment * kWarpSize + Lane()) * sizeof(float4);
  }

  static __device__ void ShareSums(uint32_t memory, const Sums& sums) {
    WaitForCopyGroups<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      StoreSharedChunk(SumsAddress(memory, i), {__float_as_uint(sums[i][0]), __float_as_uint(sums[i][1]),
                                                __float_as_uint(sums[i][2]), __float_as_uint(sums[i][3])});
    }
    __syncthreads();
  }
};

template <typename Octet, int kRows>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    PackedFewRows(const __grid_constant__ FewRowsJob job) {
  if constexpr (kCompilingForHopper) Strip<Octet, kRows>::Run(job);
}

}  // namespace packed_few_rows

cudaError_t LaunchPackedFewRows(PackedTile tile, const PackedJob& product, Stream stream) {
  using namespace packed_few_rows;
  constexpr int kAlignment = 128;
  FewRowsJob job{product};
  const int input_bytes = kInputBuffers * static_cast<int>(tile) * Rows::kRowBytes;
  const int buffer_bytes = WeightRing::BufferBytes(job.weights.layout) + Barrier::kBytes;
  const int room = kSharedBytes / kWarps - input_bytes;
  job.buffers = std::max(kMinBuffers, std::min(room / buffer_bytes, job.part_stages));
  job.warp_bytes = BlocksFor(input_bytes + job.buffers * buffer_bytes, kAlignment) * kAlignment;
  const LaunchShape shape{dim3(BlocksFor(job.panel_pairs * kPairStrips * job.parts, kWarps), job.row_tiles),
                          kWarps * kWarpSize, kWarps * job.warp_bytes};
  return WithOctetOf(job.weights.layout, [&]<typename Octet>(Octet) {
    if (tile == PackedTile::k4) return Launch(PackedFewRows<Octet, 4>, shape, job, stream);
    return Launch(tile == PackedTile::k8 ? PackedFewRows<Octet, 8> : PackedFewRows<Octet, 16>, shape, job,
                  stream);
  });
}

}  // namespace baton::cuda

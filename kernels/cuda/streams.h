// Hyper-connections, as kernels/streams.h defines them, for kStreams residual streams.
#pragma once

#include "kernels/cuda/types.h"
#include "kernels/streams.h"

namespace baton::cuda {

inline constexpr int kStreams = 4;
inline constexpr int kMaxStreamWidth = 8192;

// What a gather leaves for the next scatter, for one row.
struct alignas(16) ScatterWeights {
  float of_output[kStreams];
  float between[kStreams][kStreams];  // [old][new]
};

struct GatherStreamsParams {
  const Bf16* streams = nullptr;  // [rows][kStreams][width]
  int rows = 0;
  int width = 0;  // A multiple of kChunkValues.
  StreamMixing mixing;
  const Bf16* matrix =
      nullptr;  // [mixes][kStreams * width]. Where the streams end, there are kStreams mixes.
  const float* scales = nullptr;
  const float* biases = nullptr;
  const Bf16* norm = nullptr;  // [width]
  float norm_epsilon = 0;
  float* workspace = nullptr;         // [rows][GatherWorkspaceFloats]
  Bf16* out = nullptr;                // [rows][width]
  ScatterWeights* weights = nullptr;  // [rows]. Null where the streams end.
};

int GatherWorkspaceFloats(int width);

// The norm over all streams, the mixes, the weighted sum of the streams and its norm, all in fp32.
cudaError_t LaunchGatherStreams(const GatherStreamsParams& params, Stream stream);

struct ScatterStreamsParams {
  Bf16* streams = nullptr;
  const ScatterWeights* weights = nullptr;
  const Bf16* update = nullptr;  // [rows][width]
  int rows = 0;
  int width = 0;
};

cudaError_t LaunchScatterStreams(const ScatterStreamsParams& params, Stream stream);

}  // namespace baton::cuda

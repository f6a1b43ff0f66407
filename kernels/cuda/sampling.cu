// The draw is the best token by logit + noise among those kept, and every filter keeps a prefix of the
// ranking. So the best of the whole row is found first, in parallel slices. Only if the filters reject it is
// the row searched again, among the tokens that outrank it.
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/sampling.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {
namespace {

constexpr int kSliceThreads = 256;

// The likeliest token's mass. Masses are integers, so that their sum does not depend on its order.
constexpr float kFullMass = 0x1p40F;

__device__ bool HasTopK(const SampleSpec& sample, int vocab_size) {
  return sample.top_k > 0 && sample.top_k < vocab_size;
}

__device__ bool HasFilter(const SampleSpec& sample, int vocab_size) {
  return HasTopK(sample, vocab_size) || sample.top_p < 1 || sample.min_p > 0;
}

__device__ RankKey NoisyKey(const SampleSpec& sample, float scaled, int token) {
  return KeyOf(scaled + GumbelNoise(sample.noise_key, token), token);
}

__device__ SliceBest BestOfBlock(const SliceBest& best, const SampleSpec& sample) {
  const RankKey edited = ReduceBlock(best.edited, Largest{});
  if (sample.temperature == 0) return {edited};
  return {edited, ReduceBlock(best.scaled, Largest{}), ReduceBlock(best.noisy, Largest{})};
}

// `slice` holds the logits from `first_token` on.
__device__ void EditSlice(const DrawParams& params, const SampleSpec& sample, int first_token, int size,
                          float* slice) {
  const int uncounted = sample.uncounted_sample < 0 ? -1 : params.tokens[sample.uncounted_sample];
  const auto apply = [&](const TokenEdit& edit) {
    const int i = edit.token - first_token;
    if (i < 0 || i >= size) return;
    const int times = edit.times_generated + (edit.token == uncounted ? 1 : 0);
    slice[i] = EditLogit(slice[i], edit.bias, edit.in_prompt != 0, times, sample.penalties);
  };

  bool counted = false;
  for (int i = threadIdx.x; i < sample.num_edits; i += kSliceThreads) {
    const TokenEdit edit = params.edits[sample.first_edit + i];
    counted |= edit.token == uncounted;
    apply(edit);
  }
  if (!__syncthreads_or(counted) && threadIdx.x == 0) apply({.token = uncounted});
}

// The whole block calls this. One warp fetches the slice's words, in a single read.
__device__ void MaskSlice(const DrawParams& params, int mask, int first_token, int size, float* slice) {
  constexpr int kWordBits = 32;
  __shared__ uint32_t words[kSliceTokens / kWordBits];
  const uint32_t* source =
      params.masks + int64_t{mask} * BlocksFor(params.logits.vocab_size, kWordBits) + first_token / kWordBits;
  const int thread = threadIdx.x;
  if (thread < BlocksFor(size, kWordBits)) words[thread] = source[thread];
  __syncthreads();
  for (int i = thread; i < size; i += kSliceThreads) {
    if ((words[i / kWordBits] >> (i % kWordBits) & 1) == 0) slice[i] = -INFINITY;
  }
}

__global__ void __launch_bounds__(kSliceThreads) SearchSlices(DrawParams params) {
  __shared__ float slice[kSliceTokens];
  LetNextKernelStart();
  const SampleSpec sample = params.samples[blockIdx.x];
  WaitForEarlierKernels();
  if (sample.forced_token >= 0) return;

  const Logits& logits = params.logits;
  const int first_token = blockIdx.y * kSliceTokens;
  const int size = min(kSliceTokens, logits.vocab_size - first_token);
  const float* raw = logits.data + int64_t{sample.logit_row} * logits.stride + first_token;
  for (int i = threadIdx.x; i < size; i += kSliceThreads) slice[i] = raw[i];
  __syncthreads();
  EditSlice(params, sample, first_token, size, slice);
  __syncthreads();
  // A thread masks the very logits that it reads below, so no barrier follows.
  if (sample.mask >= 0) MaskSlice(params, sample.mask, first_token, size, slice);

  float* scaled_out = params.scaled + int64_t{blockIdx.x} * logits.stride + first_token;
  SliceBest best;
  for (int i = threadIdx.x; i < size; i += kSliceThreads) {
    const int token = first_token + i;
    best.edited = max(best.edited, KeyOf(slice[i], token));
    if (sample.temperature == 0) continue;
    const float scaled = slice[i] / sample.temperature;
    best.scaled = max(best.scaled, KeyOf(scaled, token));
    best.noisy = max(best.noisy, NoisyKey(sample, scaled, token));
    if (HasFilter(sample, logits.vocab_size)) scaled_out[i] = scaled;
  }
  best = BestOfBlock(best, sample);
  if (threadIdx.x == 0) params.slices[blockIdx.x * gridDim.y + blockIdx.y] = best;
}

// Applies top-k, min-p and top-p to one row of scaled logits.
class FilteredRow {
 public:
  __device__ FilteredRow(const Row& row, const SampleSpec& sample, RankKey best)
      : row_(row),
        sample_(sample),
        best_(best),
        top_k_bound_(HasTopK(sample, row.size) ? BoundOfBest(row, sample.top_k) : 0) {}

  // `candidate` is the draw without filters. A rejection leaves only the tokens that outrank it, whose best
  // is again a fair draw among them, so the expected number of rounds is at most logarithmic in the
  // vocabulary.
  __device__ int Draw(int candidate) const {
    if (!IsEligible(row_.KeyAt(candidate))) candidate = DrawAbove(0);
    while (sample_.top_p < 1 && !IsInNucleus(row_.KeyAt(candidate)))
      candidate = DrawAbove(row_.KeyAt(candidate));
    return candidate;
  }

 private:
  __device__ float RelativeProbability(RankKey key) const { return expf(LogitOf(key) - LogitOf(best_)); }

  // Whether top-k and min-p keep it.
  __device__ bool IsEligible(RankKey key) const {
    return key >= top_k_bound_ && (key == best_ || RelativeProbability(key) >= sample_.min_p);
  }

  __device__ int DrawAbove(RankKey rejected) const {
    RankKey drawn = 0;
    row_.ForEach([&](RankKey key) {
      if (key > rejected && IsEligible(key))
        drawn = max(drawn, NoisyKey(sample_, LogitOf(key), TokenOf(key)));
    });
    return TokenOf(ReduceBlock(drawn, Largest{}));
  }

  // Whether the eligible tokens that outrank it hold less than top_p of the eligible mass.
  __device__ bool IsInNucleus(RankKey candidate) const {
    if (candidate == best_) return true;
    uint64_t total = 0;
    uint64_t above = 0;
    row_.ForEach([&](RankKey key) {
      if (!IsEligible(key)) return;
      const auto mass = static_cast<uint64_t>(RelativeProbability(key) * kFullMass);
      total += mass;
      if (key > candidate) above += mass;
    });
    total = ReduceBlock(total, Sum{});
    above = ReduceBlock(above, Sum{});
    return static_cast<double>(above) < static_cast<double>(total) * sample_.top_p;
  }

  Row row_;
  const SampleSpec& sample_;
  RankKey best_;
  RankKey top_k_bound_;
};

__device__ int ChooseToken(const DrawParams& params, const SampleSpec& sample) {
  const Logits& logits = params.logits;
  const int num_slices = CountSlices(logits.vocab_size);
  SliceBest best;
  for (int i = threadIdx.x; i < num_slices; i += kRowThreads) {
    const SliceBest slice = params.slices[blockIdx.x * num_slices + i];
    best = {max(best.edited, slice.edited), max(best.scaled, slice.scaled), max(best.noisy, slice.noisy)};
  }
  best = BestOfBlock(best, sample);
  // A temperature so low that logits overflow is as good as 0.
  if (sample.temperature == 0 || isinf(LogitOf(best.scaled))) return TokenOf(best.edited);

  const int unfiltered = TokenOf(best.noisy);
  // No filter drops the likeliest token.
  if (!HasFilter(sample, logits.vocab_size) || unfiltered == TokenOf(best.scaled)) return unfiltered;
  const Row row{params.scaled + int64_t{blockIdx.x} * logits.stride, logits.vocab_size};
  return FilteredRow(row, sample, best.scaled).Draw(unfiltered);
}

__global__ void __launch_bounds__(kRowThreads) ChooseTokens(DrawParams params) {
  const SampleSpec sample = params.samples[blockIdx.x];
  WaitForEarlierKernels();
  const int token = sample.forced_token >= 0 ? sample.forced_token : ChooseToken(params, sample);
  if (threadIdx.x == 0) params.tokens[blockIdx.x] = params.host_tokens[blockIdx.x] = token;
}

}  // namespace

cudaError_t LaunchSampling(const DrawParams& params, Stream stream) {
  const dim3 slices(params.num_samples, CountSlices(params.logits.vocab_size));
  if (const cudaError_t error = Launch(SearchSlices, {slices, kSliceThreads}, params, stream)) return error;
  return Launch(ChooseTokens, {dim3(params.num_samples), kRowThreads}, params, stream);
}

}  // namespace baton::cuda

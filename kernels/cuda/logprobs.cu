#include "kernels/cuda/device.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/sampling.h"

namespace baton::cuda {
namespace {

// logit - largest, but 0 where both are the same infinity.
__device__ float BelowLargest(float logit, float largest) { return logit == largest ? 0 : logit - largest; }

struct LogSoftmax {
  float largest;
  float log_sum;

  __device__ float operator()(RankKey key) const { return BelowLargest(LogitOf(key), largest) - log_sum; }
};

__device__ void WriteTopTokens(const Row& row, int count, LogSoftmax log_softmax, TokenScores& scores) {
  __shared__ RankKey top[kMaxTopTokens];
  __shared__ int found;
  if (threadIdx.x == 0) found = 0;
  const RankKey bound = BoundOfBest(row, count);
  row.ForEach([&](RankKey key) {
    if (key >= bound) top[atomicAdd(&found, 1)] = key;
  });
  __syncthreads();

  if (static_cast<int>(threadIdx.x) >= count) return;
  const RankKey key = top[threadIdx.x];
  int place = 0;
  for (int i = 0; i < count; ++i) place += top[i] > key ? 1 : 0;
  scores.top_tokens[place] = TokenOf(key);
  scores.top_logprobs[place] = log_softmax(key);
}

__global__ void __launch_bounds__(kRowThreads) Logprobs(LogprobsParams params) {
  const SampleSpec sample = params.samples[blockIdx.x];
  WaitForEarlierKernels();
  if (sample.top_logprobs < 0) return;
  const Row row{params.logits.data + int64_t{sample.logit_row} * params.logits.stride,
                params.logits.vocab_size};
  const RankKey chosen = row.KeyAt(params.tokens[blockIdx.x]);

  RankKey best = 0;
  int better = 0;
  row.ForEach([&](RankKey key) {
    best = max(best, key);
    better += key > chosen ? 1 : 0;
  });
  const float largest = LogitOf(ReduceBlock(best, Largest{}));
  better = ReduceBlock(better, Sum{});

  float sum = 0;
  row.ForEach([&](RankKey key) { sum += expf(BelowLargest(LogitOf(key), largest)); });
  const LogSoftmax log_softmax{largest, logf(ReduceBlock(sum, Sum{}))};

  TokenScores& scores = params.scores[blockIdx.x];
  if (threadIdx.x == 0) {
    scores.logprob = log_softmax(chosen);
    scores.rank = better + 1;
  }
  if (sample.top_logprobs > 0) WriteTopTokens(row, min(sample.top_logprobs, row.size), log_softmax, scores);
}

}  // namespace

cudaError_t LaunchLogprobs(const LogprobsParams& params, Stream stream) {
  return Launch(Logprobs, {dim3(params.num_samples), kRowThreads}, params, stream);
}

}  // namespace baton::cuda

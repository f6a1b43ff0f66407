#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fence.h"
#include "kernels/cuda/roll_back.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T>
__device__ T& Writable(const T& value) {
  return const_cast<T&>(value);
}

// `draws` starts with that of the first draft.
__device__ int CountFallen(const int32_t* drafts, int count, const int32_t* draws) {
  __shared__ int standing;
  if (threadIdx.x == 0) standing = count;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kThreads) {
    if (drafts[i] != draws[i]) atomicMin(&standing, i);
  }
  __syncthreads();
  return count - standing;
}

template <typename Work>
__device__ void MoveQueries(DeviceList<Work> works, int first_row, int fallen) {
  for (int i = threadIdx.x; i < works.size; i += kThreads) {
    const QueryGroup& group = works.data[i].group;
    if (group.span_first_row == first_row) Writable(group).span_first_position -= fallen;
  }
}

__device__ void MoveInGroup(const GroupLists& lists, const SpanRollback& span, int fallen) {
  if (lists.places.size == 0) return;
  for (int row = span.first_row + threadIdx.x; row < span.first_row + span.num_rows; row += kThreads) {
    const int position = lists.places.data[row].position - fallen;
    const int32_t* table = lists.block_tables.data + lists.table_starts.data[row];
    Writable(lists.places.data[row]) = {position, table[position / lists.tokens_per_block]};
  }
  MoveQueries(lists.tasks, span.first_row, fallen);
  MoveQueries(lists.merges, span.first_row, fallen);
}

__device__ void Uncount(const TokenEdit* edits, int count, const int32_t* drafts, int fallen) {
  for (int i = threadIdx.x; i < count; i += kThreads) {
    for (int draft = 0; draft < fallen; ++draft) {
      if (edits[i].token == drafts[draft]) --Writable(edits[i]).times_generated;
    }
  }
}

// A thread block for each span.
__global__ void __launch_bounds__(kThreads) RollBack(RollBackParams params) {
  WaitForEarlierKernels();
  const SpanRollback span = params.rollbacks.data[blockIdx.x];
  int32_t& first_token = Writable(params.step->tokens.data[span.first_row]);
  const int last_draw = -1 - first_token;
  const int32_t* drafts = params.drafts + span.first_draft;
  const int fallen =
      CountFallen(drafts, span.num_drafts, params.previous_draws + last_draw - span.num_drafts);
  if (fallen == 0) return;

  const SampleSpec* samples = params.samples + span.first_sample;
  const bool penalises = samples->uncounted_sample >= 0;
  for (int i = 0; penalises && i < span.num_rows; ++i) {
    Uncount(params.edits + samples[i].first_edit, samples[i].num_edits, drafts + span.num_drafts - fallen,
            fallen);
  }
  for (int group = 0; group < params.num_groups; ++group) MoveInGroup(params.groups[group], span, fallen);
  __syncthreads();
  if (threadIdx.x == 0) first_token += fallen;
  for (int i = threadIdx.x; i < span.num_rows; i += kThreads) {
    Writable(params.step->positions.data[span.first_row + i]) -= fallen;
    Writable(samples[i]).noise_key = NoiseKey(span.seed, span.choice, span.sample_position + i - fallen);
    if (penalises) Writable(samples[i]).uncounted_sample -= fallen;
  }
}

}  // namespace

cudaError_t LaunchRollBack(const RollBackParams& params, Stream stream) {
  if (params.rollbacks.size == 0) return cudaSuccess;
  const cudaError_t error = Launch(RollBack, {dim3(params.rollbacks.size), kThreads}, params, stream);
  return error ? error : LaunchFence(stream);
}

}  // namespace baton::cuda

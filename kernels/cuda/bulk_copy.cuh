// Copies of consecutive bytes to shared memory by the copy engine of sm_90.
#pragma once

#include <cstdint>

#include "kernels/cuda/hopper.cuh"

namespace baton::cuda {

// True in one lane of the warp. Unlike a test of the lane, it lets the compiler issue copies without a loop.
__device__ inline bool IsElected() {
  uint32_t is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected != 0;
}

// Starts copying a multiple of 16 bytes.
__device__ inline void CopyRun(uint32_t address, const void* source, int bytes, Barrier done,
                               CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(address),
      "l"(source), "r"(bytes), "r"(done.address), "l"(policy.bits)
      : "memory");
}

}  // namespace baton::cuda

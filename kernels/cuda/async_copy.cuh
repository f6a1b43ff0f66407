// Copies from global to shared memory that run beside a kernel's arithmetic.
#pragma once

#include <cstdint>

namespace baton::cuda {

// Which lines the L2 cache gives up first.
struct CachePolicy {
  uint64_t bits;
  bool is_normal = false;

  // For data that is read once, which would otherwise push out the activations.
  static __device__ CachePolicy EvictFirst() {
    CachePolicy policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }

  static __device__ CachePolicy Normal() {
    CachePolicy policy{.is_normal = true};
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
};

// Starts copying 16 bytes to shared memory. Unless `wanted`, reads nothing and writes zeros.
__device__ inline void CopyOrZero(uint32_t address, const void* source, bool wanted, CachePolicy policy) {
  if (policy.is_normal) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(wanted ? 16 : 0));
    return;
  }
  // With a hint, ptxas 13.0 emits an illegal instruction if it folds a uniform register into the address. It
  // cannot split a minimum that way, and this one changes no address.
  asm("min.u32 %0, %0, 0x7ffffff0;" : "+r"(address));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(address), "l"(source),
               "r"(wanted ? 16 : 0), "l"(policy.bits));
}

// The same for 4 bytes.
__device__ inline void CopyWord(uint32_t address, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(source) : "memory");
}

__device__ inline void CloseCopyGroup() { asm volatile("cp.async.commit_group;"); }

// Waits for this thread's copy groups, apart from the newest kPending.
template <int kPending>
__device__ void WaitForCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace baton::cuda

#include "engine/runtime/memory_plan.h"

#include "tests/support/status_testing.h"

namespace baton {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;
constexpr MemoryUse kGpu = {.total_bytes = 80 * kGiB, .available_bytes = 63 * kGiB, .own_bytes = 16 * kGiB};
constexpr MemoryUse kHost = {.total_bytes = 64 * kGiB, .available_bytes = 60 * kGiB};

// 8,192 tokens to the GiB, as in Llama-3.1-8B.
KvLayout Unsized() { return {{{.tokens_per_block = 64, .bytes_per_block = 8 << 20}}}; }

TEST(MemoryPlan, AGpuPoolTakesWhatIsLeftOfEachWorkersShare) {
  ASSERT_OK_AND_ASSIGN(const PoolPlan alone, PlanPool(Unsized(), 4096, kGpu, true, {}));
  EXPECT_EQ(alone.layout.TotalBytes(), (72 - 16) * kGiB);
  ASSERT_OK_AND_ASSIGN(const PoolPlan shared,
                       PlanPool(Unsized(), 4096, kGpu, true, {.colocated_workers = 2}));
  EXPECT_EQ(shared.tokens, (36 - 16) * 8192);
}

TEST(MemoryPlan, AHostPoolIsModestButHoldsTheLongestSequence) {
  ASSERT_OK_AND_ASSIGN(const PoolPlan modest, PlanPool(Unsized(), 4096, kHost, false, {}));
  EXPECT_EQ(modest.layout.TotalBytes(), 4 * kGiB);
  ASSERT_OK_AND_ASSIGN(const PoolPlan longer, PlanPool(Unsized(), 131072, kHost, false, {}));
  EXPECT_EQ(longer.layout.TotalBytes(), 16 * kGiB);
}

TEST(MemoryPlan, OnlyALengthThatTheUserDidNotSetIsLowered) {
  ASSERT_OK_AND_ASSIGN(const PoolPlan lowered, PlanPool(Unsized(), 1 << 20, kGpu, true, {}));
  EXPECT_EQ(lowered.max_model_len, 56 * 8192);
  EXPECT_THAT(PlanPool(Unsized(), 1 << 20, kGpu, true, {.max_model_len = 1 << 20}),
              FailsWith("--max-model-len is 1,048,576, which needs 128.0 GiB of KV cache"));
  EXPECT_THAT(PlanPool(Unsized(), 4096, kGpu, true, {.max_model_len = 4096, .kv_cache_tokens = 1024}),
              FailsWith("--max-model-len is 4,096 but --kv-cache-tokens is 1,024"));
}

TEST(MemoryPlan, TheHostTierHoldsTheWholeBlocksThatFit) {
  ASSERT_OK_AND_ASSIGN(const int none, PlanHostTier(Unsized(), {}, kGiB, {.enable_prefix_caching = false}));
  EXPECT_EQ(none, 0);
  ASSERT_OK_AND_ASSIGN(const int tokens, PlanHostTier(Unsized(), kHost, 0, {.kv_offloading_size = 2.505}));
  EXPECT_EQ(tokens, 2.5 * 8192);
}

TEST(MemoryPlan, RefusesAHostTierThatCannotWork) {
  EXPECT_OK(PlanHostTier(Unsized(), kHost, 0, {.kv_offloading_size = 50}));
  EXPECT_THAT(PlanHostTier(Unsized(), kHost, 16 * kGiB, {.kv_offloading_size = 50}),
              FailsWith("--kv-offloading-size is 50 GiB but this worker may use only 43.8 GiB"));
  EXPECT_THAT(PlanHostTier(Unsized(), kHost, 0, {.colocated_workers = 2, .kv_offloading_size = 50}),
              FailsWith("2 workers share it"));
  EXPECT_THAT(PlanHostTier(Unsized(), kHost, 0, {.kv_offloading_size = 0.001}),
              FailsWith("one block needs 8.0 MiB"));
  EXPECT_THAT(PlanHostTier(Unsized(), kHost, 0, {.enable_prefix_caching = false, .kv_offloading_size = 1}),
              FailsWith("prefix caching is off"));
}

TEST(MemoryPlan, NamesWhatDoesNotFit) {
  EXPECT_OK(CheckWeightsFit(50 * kGiB, kHost, false, {}));
  EXPECT_THAT(CheckWeightsFit(50 * kGiB, kHost, false, {.colocated_workers = 2}),
              FailsWith("too large for memory: its weights need 50.0 GiB but this worker may use 32.0 GiB"));
  EXPECT_THAT(PlanPool(Unsized(), 4096, kHost, false, {.kv_cache_tokens = 1 << 30}),
              FailsWith("--kv-cache-tokens is 1,073,741,824"));
}

}  // namespace
}  // namespace baton

// Warpgroup products whose operands both lie in shared memory and run along their rows, on sm_90a.
#pragma once

#include <boost/preprocessor/arithmetic/inc.hpp>
#include <boost/preprocessor/control/expr_if.hpp>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/repeat.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <cstdint>

namespace baton::cuda {

// Of the first operand, for one warpgroup.
inline constexpr int kTeamRows = 64;

// Of each operand's rows, in one product: 16 values of bf16, or 32 of FP8.
inline constexpr int kProductStepBytes = 32;

#define BATON_SUM(z, i, unused) "+f"(sums[i / 4][i % 4])
#define BATON_SUM_NAME(z, i, unused) BOOST_PP_EXPR_IF(i, ",") "%" #i
#define BATON_OPERAND(i) "%" BOOST_PP_STRINGIZE(i)
// clang-format off
#define BATON_START(columns, count, kind, transposes)                                                     \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " BATON_OPERAND(count) ", 0;\n"                      \
               "wgmma.mma_async.sync.aligned.m64n" #columns kind " {"                                     \
               BOOST_PP_REPEAT(count, BATON_SUM_NAME, ) "}, " BATON_OPERAND(BOOST_PP_INC(count)) ", "     \
               BATON_OPERAND(BOOST_PP_INC(BOOST_PP_INC(count))) ", adds, 1, 1" transposes "; }"           \
               : BOOST_PP_ENUM(count, BATON_SUM, )                                                        \
               : "r"(adds ? 1 : 0), "l"(a), "l"(b))
// clang-format on
#define BATON_DEFINE(columns, count)                                                                     \
  template <bool kIsFp8>                                                                                 \
  __device__ void StartSharedProduct(float (&sums)[columns / 8][4], uint64_t a, uint64_t b, bool adds) { \
    if constexpr (kIsFp8) {                                                                              \
      BATON_START(columns, count, "k32.f32.e4m3.e4m3", "");                                              \
    } else {                                                                                             \
      BATON_START(columns, count, "k16.f32.bf16.bf16", ", 0, 0");                                        \
    }                                                                                                    \
  }

// Each starts sums (64 x columns) = a x b^T, added to the old sums if `adds`, as StartProduct in hopper.cuh.
BATON_DEFINE(16, 8)
BATON_DEFINE(32, 16)
BATON_DEFINE(48, 24)
BATON_DEFINE(64, 32)
BATON_DEFINE(96, 48)
BATON_DEFINE(112, 56)
BATON_DEFINE(128, 64)
BATON_DEFINE(160, 80)
BATON_DEFINE(192, 96)
BATON_DEFINE(224, 112)
BATON_DEFINE(256, 128)

#undef BATON_DEFINE
#undef BATON_START
#undef BATON_OPERAND
#undef BATON_SUM_NAME
#undef BATON_SUM

}  // namespace baton::cuda

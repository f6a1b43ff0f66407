// The kernels that work on one row: norms, the gated activation, and rotary embedding with the cache write.
#if defined(BATON_KERNELS_CPU_ROWWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_ROWWISE_INL_H_
#undef BATON_KERNELS_CPU_ROWWISE_INL_H_
#else
#define BATON_KERNELS_CPU_ROWWISE_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline void RmsNorm(const NormParams& params) {
  const auto [in, weight, size, epsilon, out] = params;
  Vec squares = Splat(0);
  for (int i = 0; i < size; i += kLanes) {
    const Vec values = LoadUpTo(in + i, size - i);
    squares = hn::MulAdd(values, values, squares);
  }
  const float mean_square = hn::ReduceSum(kFloats, squares) / static_cast<float>(size);
  const Vec scale = Splat(1 / std::sqrt(mean_square + epsilon));
  for (int i = 0; i < size; i += kLanes) {
    const Vec scaled = hn::Mul(LoadUpTo(in + i, size - i), scale);
    StoreUpTo(hn::Mul(scaled, LoadUpTo(weight + i, size - i)), out + i, size - i);
  }
}

inline void AddTo(const float* update, int size, float* sum) {
  for (int i = 0; i < size; i += kLanes) {
    StoreUpTo(hn::Add(LoadUpTo(sum + i, size - i), LoadUpTo(update + i, size - i)), sum + i, size - i);
  }
}

inline void SiluMultiply(const float* gate, const float* up, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    const Vec x = LoadUpTo(gate + i, size - i);
    // sigmoid(x) is 1 / (1 + e^-x), and also e^x / (1 + e^x). One of the two never overflows.
    const Vec power = ExpOfNonPositive(hn::Neg(hn::Abs(x)));
    const Vec sigmoid =
        hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), power, Splat(1)), hn::Add(Splat(1), power));
    StoreUpTo(hn::Mul(hn::Mul(x, sigmoid), LoadUpTo(up + i, size - i)), out + i, size - i);
  }
}

inline void NormaliseAndRotate(const RotateAndStoreParams& params, const float* norm, float* head) {
  if (norm != nullptr) {
    RmsNorm({.in = head,
             .weight = norm,
             .size = params.kv.head_dim,
             .epsilon = params.norm_epsilon,
             .out = head});
  }
  const int half = params.rotary_dim / 2;
  for (int i = 0; i < half; i += kLanes) {
    const Vec cos = LoadUpTo(params.cos_sin + i, half - i);
    const Vec sin = LoadUpTo(params.cos_sin + half + i, half - i);
    const Vec x = LoadUpTo(head + i, half - i);
    const Vec y = LoadUpTo(head + half + i, half - i);
    StoreUpTo(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), head + i, half - i);
    StoreUpTo(hn::MulAdd(x, sin, hn::Mul(y, cos)), head + half + i, half - i);
  }
}

template <typename Stored, typename Narrow>
void StoreKeyAndValue(const RotateAndStoreParams& params, Narrow narrow) {
  const PagedKv kv = params.kv;
  auto* key = kv.Key<Stored>(params.position);
  auto* value = kv.Value<Stored>(params.position);
  for (ptrdiff_t i = 0; i < kv.head_dim; ++i) {
    key[i * kAttentionWidth] = narrow(params.key[i], kv.key_scale);
    value[i] = narrow(params.value[i], kv.value_scale);
  }
}

inline void RotateAndStore(const RotateAndStoreParams& params) {
  const ptrdiff_t head_dim = params.kv.head_dim;
  for (int head = 0; head < params.group_size; ++head) {
    NormaliseAndRotate(params, params.query_norm, params.queries + head * head_dim);
  }
  NormaliseAndRotate(params, params.key_norm, params.key);

  if (params.kv.is_fp8) {
    StoreKeyAndValue<Fp8>(params, [](float value, float scale) { return ToFp8(value / scale); });
  } else {
    StoreKeyAndValue<Bf16>(params, [](float value, float /*scale*/) { return ToBf16(value); });
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// What a quantised cache holds in place of a bf16 one, worked out on the host.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cuda/layer_cache.h"
#include "kernels/fp8.h"
#include "kernels/nvfp4.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {

// In the format of `cache`, by the CPU's conversions. NaN stays NaN.
inline std::vector<uint8_t> QuantizePool(const std::vector<Bf16>& pool, const LayerCache& cache,
                                         int head_dim) {
  const size_t values_per_side = size_t{1} * cache.tokens_per_block * head_dim;
  const size_t values_together = size_t{1} * kBlockTokenMultiple * head_dim;
  std::vector<uint8_t> bytes(cache.BytesOf(pool.size()));
  for (size_t first = 0; first < pool.size(); first += kNvfp4RunValues) {
    const float scale = first / values_per_side % 2 == 0 ? cache.key_scale : cache.value_scale;
    std::array<float, kNvfp4RunValues> values{};
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(ToDouble(pool[first + i]));
    if (cache.format == KvFormat::kFp8) {
      std::ranges::transform(values, &bytes[first], [&](float value) { return cpu::ToFp8(value / scale); });
      continue;
    }
    std::array<uint8_t, kNvfp4RunBytes> run{};
    StoreNvfp4Run(values.data(), scale, 1, run.data());
    const size_t within = first % values_together;
    uint8_t* tokens = &bytes[cache.BytesOf(first - within)];
    tokens[values_together / 2 + within / kNvfp4RunValues] = run.back();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t nibble = i / 8 * 8 + i % 2 * 4 + i % 8 / 2;
      tokens[(within + nibble) / 2] |= (run[i % 8] >> (i / 8 * 4) & 15) << (nibble % 2 * 4);
    }
  }
  return bytes;
}

}  // namespace baton::cuda

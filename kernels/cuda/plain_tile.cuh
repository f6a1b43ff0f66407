// How decode attention's tensor cores get a tile's keys or values from rows of bf16 or FP8 in shared memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/tile_stream.cuh"

namespace baton::cuda {

template <int kWidth, TileForm kForm>
class PlainTile {
  using Rows = TileRows<kWidth, kForm>;
  static constexpr bool kIsFp8 = kForm == TileForm::kFp8;

 public:
  static constexpr float kUnit = 1;  // What products with these operands must be multiplied by.

  // Calls use(the queries' chunk, the operands of eight keys and of the next eight) for every 16 values.
  template <typename Use>
  static __device__ void ForKeys(uint32_t tile, int first_token, Use use) {
    const uint32_t offset = Rows::Offset(first_token + Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
      uint32_t keys[4];
      LoadMatrices(keys, tile + Rows::Move(offset, 0, chunk));
      if constexpr (kIsFp8) {
        use(2 * chunk, WidenFp8({keys[0], keys[2]}));
        use(2 * chunk + 2, WidenFp8({keys[1], keys[3]}));
      } else {
        use(chunk, uint4{keys[0], keys[1], keys[2], keys[3]});
      }
    }
  }

  // Calls use(which 16 of 32 tokens, the product's number, its operand's halves) for a quarter of the
  // columns.
  template <typename Use>
  static __device__ void ForValues(uint32_t tile, int first_token, int quarter, Use use) {
    constexpr int kChunks = Rows::kChunks / 4;
    constexpr int kBatch = kChunks < 8 ? kChunks : 8;
#pragma unroll
    for (int start = 0; start < kChunks; start += kBatch) {
      uint32_t values[kBatch][4];
#pragma unroll
      for (int n = 0; n < kBatch; ++n)
        LoadMatricesTransposed(values[n],
                               tile + Rows::Offset(first_token + Lane(), quarter * kChunks + start + n));
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int step = i / kBatch;
        const int n = start + i % kBatch;
        const uint32_t low = values[i % kBatch][2 * step];
        const uint32_t high = values[i % kBatch][2 * step + 1];
        if constexpr (kIsFp8) {
          use(step, 2 * n, WidenFp8Pair<0, 2>(low), WidenFp8Pair<0, 2>(high));
          use(step, 2 * n + 1, WidenFp8Pair<1, 3>(low), WidenFp8Pair<1, 3>(high));
        } else {
          use(step, n, low, high);
        }
      }
    }
  }
};

}  // namespace baton::cuda

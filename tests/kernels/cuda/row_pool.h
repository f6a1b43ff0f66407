// A pool of cached rows on the host, which the CPU back end's RowStore reads and writes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "engine/backend/cached_rows.h"
#include "engine/backend/cpu/row_store.h"
#include "engine/backend/cuda/row_layout.h"
#include "kernels/bf16.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {

// A row of a step.
struct Token {
  int sequence = 0;
  int position = 0;
};

// Its blocks are shuffled, and what has not been written is NaN in every coding.
class RowPool {
  static constexpr int kOtherLayersBytes = 48;

 public:
  static constexpr int kSequences = 2;

  RowPool(const RowShape& shape, int tokens_per_block, int positions, std::mt19937& random)
      : shape_(shape),
        group_{.tokens_per_block = tokens_per_block,
               .bytes_per_block = static_cast<uint64_t>(
                   kOtherLayersBytes + BytesPerBlock({{shape, 1}}, tokens_per_block, DType::kFp8))},
        table_size_(CeilDiv(positions, tokens_per_block)),
        tables_(size_t{kSequences} * table_size_),
        bytes_(tables_.size() * group_.bytes_per_block, std::byte{0xff}) {
    std::iota(tables_.begin(), tables_.end(), 0);
    std::ranges::shuffle(tables_, random);
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }
  const std::vector<int32_t>& tables() const { return tables_; }
  int TableStart(int sequence) const { return sequence * table_size_; }

  RowPlace PlaceOf(Token token) const {
    return {token.position, tables_[TableStart(token.sequence) + token.position / group_.tokens_per_block]};
  }

  // In a copy of bytes().
  RowCache CacheIn(std::byte* pool) const { return RowCacheOf(shape_, group_, pool + kOtherLayersBytes); }

  void Write(int sequence, int row, std::span<const Bf16> values) {
    std::vector<float> floats(values.size());
    std::ranges::transform(values, floats.begin(), [](Bf16 value) { return ToDouble(value); });
    StoreOf(sequence).Write(row, floats.data());
  }

  std::vector<float> Read(int sequence, int row) {
    std::vector<float> values(shape_.width);
    StoreOf(sequence).Read(row, values.data());
    return values;
  }

 private:
  cpu::RowStore StoreOf(int sequence) {
    return {shape_, bytes_.data() + kOtherLayersBytes, static_cast<ptrdiff_t>(group_.bytes_per_block),
            group_.tokens_per_block, std::span(tables_).subspan(TableStart(sequence), table_size_)};
  }

  RowShape shape_;
  CacheGroup group_;
  int table_size_;
  std::vector<int32_t> tables_;
  std::vector<std::byte> bytes_;
};

class RowPoolTest : public GpuTest {
 protected:
  RowPool FilledPool(const RowShape& shape, int tokens_per_block, int positions, float amplitude = 1) {
    RowPool pool(shape, tokens_per_block, positions, random());
    for (int i = 0; i < positions / shape.ratio * RowPool::kSequences; ++i) {
      std::vector<Bf16> row = RandomValues(shape.width, amplitude);
      // Scales that are powers of two would otherwise all be equal, and a wrong one would not show.
      for (int column = 0; shape.coding == RowShape::Coding::kExponentScales && column < shape.width;
           ++column)
        row[column].bits = cpu::ToBf16(std::ldexp(cpu::FromBf16(row[column].bits), -((i + column / 64) % 3)));
      pool.Write(i % RowPool::kSequences, i / RowPool::kSequences, row);
    }
    return pool;
  }

  const DeviceList<RowPlace>* UploadPlaces(const RowPool& pool, std::span<const Token> tokens) {
    std::vector<RowPlace> places;
    for (const Token token : tokens) places.push_back(pool.PlaceOf(token));
    return UploadList(places);
  }

  // `bytes` is the pool on the device.
  PagedRows UploadTables(const RowPool& pool, std::byte* bytes, std::span<const Token> tokens) {
    std::vector<int32_t> starts;
    for (const Token token : tokens) starts.push_back(pool.TableStart(token.sequence));
    return {pool.CacheIn(bytes), UploadList(pool.tables()), UploadList(starts)};
  }
};

}  // namespace baton::cuda

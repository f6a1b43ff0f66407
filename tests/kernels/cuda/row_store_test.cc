#include "kernels/cuda/row_store.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tests/kernels/cuda/row_pool.h"

namespace baton::cuda {
namespace {

using enum RowShape::Coding;

constexpr int kPositions = 300;
constexpr int kPaddingRows = 3;

class RowStoreTest : public RowPoolTest {
 protected:
  // All but every seventh position, in any order.
  std::vector<Token> Tokens() {
    std::vector<Token> tokens;
    for (int i = 0; i < kPositions * RowPool::kSequences; ++i) {
      if (i % 7 != 5) tokens.push_back({i / kPositions, i % kPositions});
    }
    std::ranges::shuffle(tokens, random());
    return tokens;
  }

  // Of every size from zero on. In some rows the scale is a power of two with no rounding.
  std::vector<Bf16> RowValues(int row, int width) {
    constexpr Bf16 kLargestCode{0x43e0};
    std::vector<Bf16> values = RandomValues(width, row % 11 == 0 ? 0 : std::ldexp(1.3F, row % 61 - 45));
    if (row % 5 == 0) values[row % width] = kLargestCode;
    return values;
  }

  // Stores the same rows on the device and in `pool`, and returns the device's bytes.
  std::vector<std::byte> StoreOnBoth(const RowShape& shape, RowPool& pool) {
    std::byte* const bytes = Upload(pool.bytes());
    const std::vector<Token> tokens = Tokens();
    const int rows = static_cast<int>(tokens.size()) + kPaddingRows;
    std::vector<Bf16> in;
    for (int row = 0; row < rows; ++row) {
      const std::vector<Bf16> values = RowValues(row, shape.width);
      in.insert(in.end(), values.begin(), values.end());
      if (row < std::ssize(tokens) && (tokens[row].position + 1) % shape.ratio == 0)
        pool.Write(tokens[row].sequence, tokens[row].position / shape.ratio, values);
    }
    EXPECT_EQ(LaunchStoreRows({Upload(in), rows, UploadPlaces(pool, tokens), pool.CacheIn(bytes)}, stream()),
              cudaSuccess);
    return Download(bytes, pool.bytes().size());
  }

  static double Pooled(const std::vector<std::vector<float>>& parts, const std::vector<float>& bias,
                       const PoolRowsParams& params, int end, int column) {
    const int gates = params.parts.cache.width / 2;
    double sum = 0;
    double weights = 0;
    for (int position = std::max(0, end - params.ratio * (params.overlaps ? 2 : 1)); position < end;
         ++position) {
      const int at = column + (params.overlaps && position >= end - params.ratio ? params.width : 0);
      const double weight =
          std::exp(double{parts[position][gates + at]} + bias[position % params.ratio * gates + at]);
      sum += weight * parts[position][at];
      weights += weight;
    }
    return sum / weights;
  }

  void CheckPool(int width, int ratio, bool overlaps) {
    SCOPED_TRACE(testing::Message() << width << " wide, ratio " << ratio);
    const int gates = width * (overlaps ? 2 : 1);
    RowPool pool = FilledPool({2 * gates}, 16, kPositions, 4);
    std::vector<std::vector<float>> parts[RowPool::kSequences];
    for (int i = 0; i < kPositions * RowPool::kSequences; ++i)
      parts[i / kPositions].push_back(pool.Read(i / kPositions, i % kPositions));
    std::vector<float> bias(static_cast<size_t>(ratio) * gates);
    std::ranges::generate(bias, [&] { return std::sin(static_cast<float>(random()() % 1000)); });

    const std::vector<Token> tokens = Tokens();
    const size_t rows = tokens.size() + kPaddingRows;
    const PoolRowsParams params{Poisoned(rows * width),
                                static_cast<int>(rows),
                                width,
                                UploadPlaces(pool, tokens),
                                UploadTables(pool, Upload(pool.bytes()), tokens),
                                ratio,
                                overlaps,
                                Upload(bias)};
    ASSERT_EQ(LaunchPoolRows(params, stream()), cudaSuccess);
    const std::vector<Bf16> out = Download(params.out, rows * width);
    for (size_t i = 0; i < tokens.size() * width; ++i) {
      const auto [sequence, position] = tokens[i / width];
      const int column = static_cast<int>(i % width);
      const double expected =
          (position + 1) % ratio == 0 ? Pooled(parts[sequence], bias, params, position + 1, column) : 0;
      ASSERT_TRUE(IsRounded(out[i], expected)) << "position " << position << ", column " << column;
    }
    for (size_t i = tokens.size() * width; i < out.size(); ++i) ASSERT_EQ(out[i], kNan);
  }
};

TEST_F(RowStoreTest, WritesTheBytesThatTheCpuDoes) {
  for (const RowShape& shape : std::vector<RowShape>{{576},
                                                     {2048},
                                                     {64, 4},
                                                     {576, 1, kFloatScales, 64},
                                                     {208, 1, kFloatScales, 16},
                                                     {512, 1, kExponentScales, 64},
                                                     {512, 4, kExponentScales, 64},
                                                     {512, 128, kExponentScales, 64},
                                                     {128, 32, kExponentScales, 16}}) {
    for (const int tokens_per_block : {48, 64}) {
      RowPool pool(shape, tokens_per_block, kPositions, random());
      const std::vector<std::byte> bytes = StoreOnBoth(shape, pool);
      EXPECT_EQ(std::ranges::mismatch(bytes, pool.bytes()).in1 - bytes.begin(), std::ssize(bytes))
          << shape.row_bytes() << " bytes, ratio " << shape.ratio << ", blocks of " << tokens_per_block;
    }
  }
}

TEST_F(RowStoreTest, KeepsTheScalesOfIndexKeysAfterTheirCodes) {
  for (const RowShape& shape : std::vector<RowShape>{{128, 1, kFloatScales}, {32, 4, kFloatScales}}) {
    RowPool pool(shape, 64, kPositions, random());
    std::vector<std::byte> bytes = StoreOnBoth(shape, pool);
    const RowCache cache = pool.CacheIn(bytes.data());
    for (const int64_t block : pool.tables()) {
      const std::byte* const rows = cache.first + block * cache.block_bytes;
      std::vector<std::byte> interleaved;
      for (int64_t slot = 0; slot < cache.rows_per_block(); ++slot) {
        std::copy_n(rows + slot * shape.width, shape.width, std::back_inserter(interleaved));
        std::copy_n(rows + int64_t{cache.rows_per_block()} * shape.width + slot * 4, 4,
                    std::back_inserter(interleaved));
      }
      ASSERT_TRUE(std::equal(interleaved.begin(), interleaved.end(), &pool.bytes()[rows - bytes.data()]));
    }
  }
}

TEST_F(RowStoreTest, PoolsRunsUnderTheirGates) {
  CheckPool(512, 4, /*overlaps=*/true);
  CheckPool(512, 128, /*overlaps=*/false);
  CheckPool(32, 4, /*overlaps=*/true);
  CheckPool(136, 3, /*overlaps=*/false);
}

}  // namespace
}  // namespace baton::cuda

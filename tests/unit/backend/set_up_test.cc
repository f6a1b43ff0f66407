// Loading weights, accounting for memory, and refusing what cannot run.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "tests/support/backend/devices.h"
#include "tests/support/backend/plan_builder.h"
#include "tests/support/status_testing.h"
#include "tests/unit/backend/lookup_model.h"
#include "tests/unit/backend/tiny_model.h"

namespace baton {
namespace {

class SetUpTest : public DeviceTest {
 protected:
  // What the back end holds for the matrix, as [column][row].
  static std::vector<float> ReadBack(int rows, absl::FunctionRef<absl::StatusOr<Matrix>(Backend&)> load) {
    const std::unique_ptr<Backend> backend = StartLookupModel(GetParam(), rows, load).value();
    EXPECT_OK(RunStep(*backend, LookupPlan(kLookupColumns)));
    return backend->ReadLogits().value();
  }
};

TEST_P(SetUpTest, StacksUnalignedPartsOfEveryType) {
  constexpr int kRows = 100;
  // Whole numbers up to 255 are exact in every type.
  const auto value_at = [](int row, int column) { return static_cast<float>(1 + (row * 67 + column) % 255); };
  std::array parts = {HostTensor{DType::kF16, 3, kLookupColumns}, HostTensor{DType::kF32, 70, kLookupColumns},
                      HostTensor{DType::kBf16, 27, kLookupColumns}};
  std::vector<std::byte> file(1 + sizeof(float) * kRows * kLookupColumns);
  std::byte* next = file.data() + 1;
  int row = 0;
  for (HostTensor& part : parts) {
    part.data = next;
    for (const int end = row + part.rows; row < end; ++row) {
      for (int column = 0; column < kLookupColumns; ++column, next += SizeOf(part.type)) {
        auto bits = std::bit_cast<uint32_t>(value_at(row, column));
        if (part.type == DType::kBf16) bits >>= 16;
        if (part.type == DType::kF16) bits = (bits >> 13) - ((127 - 15) << 10);
        std::memcpy(next, &bits, SizeOf(part.type));
      }
    }
  }

  const std::vector<float> held =
      ReadBack(kRows, [&](Backend& backend) { return backend.LoadMatrix(parts); });
  ASSERT_EQ(held.size(), kRows * kLookupColumns);
  for (int i = 0; i < std::ssize(held); ++i) ASSERT_EQ(held[i], value_at(i % kRows, i / kRows)) << i;
}

TEST_P(SetUpTest, RandomMatricesAreUniformAndFollowTheirSeed) {
  const auto random_matrix = [](uint64_t seed) {
    return ReadBack(200,
                    [&](Backend& backend) { return backend.RandomMatrix(200, kLookupColumns, 0.5F, seed); });
  };
  const std::vector<float> values = random_matrix(1);
  EXPECT_TRUE(values == random_matrix(1));
  EXPECT_FALSE(values == random_matrix(2));
  for (const float limit : {-0.501F, -0.25F, 0.0F, 0.25F, 0.501F}) {
    const auto below = std::ranges::count_if(values, [&](float value) { return value < limit; });
    EXPECT_NEAR(static_cast<double>(below) / std::ssize(values), limit + 0.5, 0.02);
  }
}

TEST_P(SetUpTest, DescribesItselfAndItsMemory) {
  ASSERT_OK_AND_ASSIGN(const auto model, TinyModel::Create(GetParam(), {}));
  Backend& backend = model->backend();
  const BackendInfo info = backend.Info();
  EXPECT_TRUE(info.device.starts_with(GetParam())) << info.device;
  EXPECT_NE(info.numerics_id, "");
  EXPECT_NE(info.kv_tile_format, "");
  EXPECT_EQ(info.pool_is_on_gpu, GetParam() == "cuda");

  const MemoryUse memory = backend.Memory();
  EXPECT_EQ(backend.Pool().size(), model->layout().TotalBytes());
  EXPECT_GT(memory.own_bytes, backend.Pool().size());
  EXPECT_GT(memory.available_bytes, 0);
  EXPECT_LE(memory.own_bytes + memory.available_bytes, memory.total_bytes);
}

TEST_P(SetUpTest, AMatrixLargerThanMemoryIsResourceExhausted) {
  const auto started = StartLookupModel(
      GetParam(), 100, [](Backend& backend) { return backend.RandomMatrix(1 << 24, 1 << 20, 1, 1); });
  EXPECT_EQ(started.status().code(), absl::StatusCode::kResourceExhausted) << started.status();
}

TEST_P(SetUpTest, APoolLargerThanMemoryIsResourceExhausted) {
  const auto model =
      TinyModel::Create(GetParam(), {.num_heads = 32, .num_kv_heads = 32, .pool_tokens = 1 << 30});
  EXPECT_EQ(model.status().code(), absl::StatusCode::kResourceExhausted) << model.status();
}

TEST_P(SetUpTest, AShapeThatTheKernelsLackIsUnimplementedAndNamed) {
  const auto odd_head = TinyModel::Create(GetParam(), {.head_dim = 72});
  EXPECT_EQ(odd_head.status().code(), absl::StatusCode::kUnimplemented);
  EXPECT_THAT(odd_head, FailsWith("72"));

  const auto odd_block = TinyModel::Create(GetParam(), {.tokens_per_block = 27});
  EXPECT_EQ(odd_block.status().code(), absl::StatusCode::kUnimplemented);
  EXPECT_THAT(odd_block, FailsWith("27"));
}

TEST(CpuSetUpTest, OperandsThatDoNotFitAreRefusedAtTheStart) {
  EXPECT_THAT(
      StartLookupModel("cpu", 100, [](Backend& backend) { return backend.RandomMatrix(100, 65, 1, 1); }),
      FailsWith("the output head's input width is 64 but must be 65"));
}

INSTANTIATE_TEST_SUITE_P(Backends, SetUpTest, EveryDevice(), DeviceTest::Name);

}  // namespace
}  // namespace baton

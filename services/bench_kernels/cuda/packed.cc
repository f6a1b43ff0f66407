#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/packed_product.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kMaxRows = 4096;
constexpr int kCopies = 4;  // Of a layer's weights: far more than the cache holds.

struct Format {
  std::string_view name;
  PackedCodes codes;
  int group_size;
};

// One random panel, repeated.
absl::StatusOr<PackedWeights> RandomWeights(Device& device, const Format& format, int outputs, int inputs) {
  const PackedLayout layout(format.codes, inputs, format.group_size);
  const int codes_count = format.codes == PackedCodes::kInt8 ? 256 : 16;
  std::vector<std::byte> panel(layout.PanelBytes());
  std::vector<uint8_t> codes(inputs);
  const std::vector scales(inputs / format.group_size, 0.1F / static_cast<float>(codes_count));
  const std::vector<uint8_t> zeros(scales.size(), codes_count / 2);
  float row_scale = 1;
  for (int output = 0; output < PackedLayout::kPanelOutputs; ++output) {
    std::ranges::generate(codes, [&] { return device.random()() % codes_count; });
    row_scale = layout.WriteOutput(output, codes, scales, zeros, panel.data());
  }
  const int64_t bytes = outputs / PackedLayout::kPanelOutputs * layout.PanelBytes();
  ABSL_ASSIGN_OR_RETURN(std::byte * panels, device.Allocate<std::byte>(bytes));
  const auto copy = [&](int64_t to, const std::byte* from, int64_t count) {
    return Launched(cudaMemcpyAsync(panels + to, from, count, cudaMemcpyDefault, device.stream().handle));
  };
  ABSL_RETURN_IF_ERROR(copy(0, panel.data(), layout.PanelBytes()));
  for (int64_t done = layout.PanelBytes(); done < bytes; done *= 2)
    ABSL_RETURN_IF_ERROR(copy(done, panels, std::min(done, bytes - done)));
  ABSL_ASSIGN_OR_RETURN(const float* row_scales, device.Upload(std::vector(outputs, row_scale)));
  return PackedWeights{layout, panels, row_scales};
}

absl::Status MeasureLayer(Device& device, const Format& format, Report report) {
  ABSL_ASSIGN_OR_RETURN(const Bf16* in, device.RandomValues(kMaxRows, kIntermediate));
  ABSL_ASSIGN_OR_RETURN(Bf16 * out, device.RandomValues(kMaxRows, kIntermediate));
  ABSL_ASSIGN_OR_RETURN(float* partials, device.Allocate<float>(kPackedPartialBytes / sizeof(float)));
  std::vector<PackedProductParams> products;
  double weights = 0;
  double bytes = 0;
  for (int copy = 0; copy < kCopies; ++copy) {
    for (const auto [outputs, inputs] : {std::array{kHeads.qkv_width(), kHidden},
                                         {kHidden, kHidden},
                                         {2 * kIntermediate, kHidden},
                                         {kHidden, kIntermediate}}) {
      ABSL_ASSIGN_OR_RETURN(const PackedWeights matrix, RandomWeights(device, format, outputs, inputs));
      products.push_back({.in = in,
                          .weights = matrix,
                          .out = out,
                          .outputs = outputs,
                          .is_gated = outputs > kIntermediate,
                          .partials = partials});
      weights += 1.0 * outputs * inputs / kCopies;
      bytes +=
          static_cast<double>(matrix.layout.PanelBytes()) * outputs / PackedLayout::kPanelOutputs / kCopies;
    }
  }
  for (const int rows : {1, 4, 8, 16, 32, 64, 128, 256, 1024, kMaxRows}) {
    constexpr int kPerLayer = 4;
    const int launches = kPerLayer * (rows < 1024 ? 4 * kCopies : 1);
    ABSL_ASSIGN_OR_RETURN(const double each, device.Time(launches, [&](int i) {
      PackedProductParams product = products[i % products.size()];
      product.rows = rows;
      return Launched(LaunchPackedProduct(product, device.stream()));
    }));
    report({.kernel = absl::StrCat("a layer's products, ", format.name),
            .shape = absl::StrCat(rows),
            .seconds = kPerLayer * each,
            .bytes = bytes,
            .flops = 2 * weights * rows});
  }
  return absl::OkStatus();
}

// The gates and ups of GPT-OSS-20B, with the tokens spread evenly.
absl::Status MeasureStack(Device& device, const Format& format, Report report) {
  constexpr int kExperts = 32;
  constexpr int kChosen = 4;
  constexpr int kWidth = 2880;
  PackedProductParams product{.outputs = 2 * kWidth, .experts = kExperts};
  ABSL_ASSIGN_OR_RETURN(product.weights, RandomWeights(device, format, kExperts * product.outputs, kWidth));
  ABSL_ASSIGN_OR_RETURN(product.in, device.RandomValues(kChosen * kMaxRows, kWidth));
  ABSL_ASSIGN_OR_RETURN(product.out, device.RandomValues(kChosen * kMaxRows, product.outputs));
  for (const int tokens : {1, 16, 64, 256, kMaxRows}) {
    product.rows = tokens * kChosen;
    const int active = std::min(kExperts, product.rows);
    std::vector<const int32_t*> routings;  // Each to other experts, if there are any.
    for (int first = 0; first < kExperts; first += active) {
      std::vector<int32_t> starts(kExperts + 1);
      for (int i = 0; i <= kExperts; ++i)
        starts[i] = std::clamp(i - first, 0, active) * product.rows / active;
      ABSL_ASSIGN_OR_RETURN(routings.emplace_back(), device.Upload(starts));
    }
    ABSL_ASSIGN_OR_RETURN(const double seconds, device.Time(kExperts / kChosen, [&](int i) {
      product.expert_starts = routings[i % routings.size()];
      return Launched(LaunchPackedProduct(product, device.stream()));
    }));
    report({.kernel = absl::StrCat("32 experts' product, ", format.name),
            .shape = absl::StrCat(tokens, " tokens"),
            .seconds = seconds,
            .bytes = static_cast<double>(product.weights.layout.PanelBytes()) * active * product.outputs /
                     PackedLayout::kPanelOutputs,
            .flops = 2.0 * product.rows * product.outputs * kWidth});
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasurePackedProducts(Device& device, Report report) {
  if (!device.stream().is_hopper) return absl::OkStatus();
  constexpr Format kMxfp4{"MXFP4", PackedCodes::kFp4, 32};
  for (const Format& format :
       {Format{"int4", PackedCodes::kInt4, 128}, kMxfp4, Format{"NVFP4", PackedCodes::kFp4, 16},
        Format{"int8", PackedCodes::kInt8, 128}}) {
    ABSL_RETURN_IF_ERROR(MeasureLayer(device, format, report));
  }
  return MeasureStack(device, kMxfp4, report);
}

}  // namespace baton::cuda

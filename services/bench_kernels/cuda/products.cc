#include "engine/backend/cuda/products.h"

#include <array>
#include <memory>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/cuda/quantize.h"
#include "services/bench_kernels/cuda/read_memory.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

constexpr int kMaxRows = 8192;
constexpr int kMaxColumns = 2 * kIntermediate;

// A random matrix in every format. Its first values serve as any smaller one.
class Operand {
 public:
  absl::Status SetUp(Device& device, int rows, int columns) {
    ABSL_ASSIGN_OR_RETURN(bf16_, device.RandomValues(rows, columns));
    ABSL_ASSIGN_OR_RETURN(fp8_.values, device.Allocate<Fp8>(int64_t{rows} * columns));
    ABSL_ASSIGN_OR_RETURN(fp8_.scales, device.Allocate<float>(int64_t{rows} * columns / kScaleBlock));
    fp8_.by_blocks = true;  // These scales are enough for either format.
    fp8_.scale_stride = rows;
    return Launched(LaunchQuantize({bf16_, fp8_, rows, columns}, device.stream()));
  }

  const void* values(Operands type) const {
    return type == Operands::kBf16 ? static_cast<void*>(bf16_) : fp8_.values;
  }
  const float* scales() const { return fp8_.scales; }

 private:
  Bf16* bf16_ = nullptr;
  Fp8Rows fp8_;
};

struct Weight {
  int inputs = 0;
  int outputs = 0;
  Operand operand;

  ProductParams Times(const Operand& in, void* out, int rows, Operands type) const {
    return {.in = in.values(type),
            .weight = operand.values(type),
            .out = out,
            .rows = rows,
            .inputs = inputs,
            .outputs = outputs,
            .operands = type,
            .weight_scales = operand.scales(),
            .in_scales = in.scales(),
            .in_scale_stride = PaddedRows(rows)};
  }
};

// Seconds for each of cuBLASLt's first choices for `products` in turn, or zero if it lacks one.
absl::StatusOr<double> TimeLibrary(Device& device, const CublasProducts& cublas,
                                   const std::vector<ProductParams>& products) {
  std::vector<CublasProducts::Algorithm> choices;
  for (const ProductParams& product : products) {
    ABSL_ASSIGN_OR_RETURN(const auto algorithms, cublas.Suggest(product, CublasProducts::Splits::kAllowed));
    if (algorithms.empty()) return 0;
    choices.push_back(algorithms.front());
  }
  return device.Time(static_cast<int>(products.size()),
                     [&](int i) { return cublas.Run(products[i], choices[i]); });
}

// A layer's four products. Two layers' weights, taken in turn, are far more than the cache holds.
class LayerSuite {
  static constexpr int kPerLayer = 4;

 public:
  explicit LayerSuite(Device& device) : device_(device) {}

  absl::Status SetUp() {
    ABSL_ASSIGN_OR_RETURN(cublas_, CublasProducts::Create(device_.arena(), device_.stream().handle));
    ABSL_ASSIGN_OR_RETURN(auto cublas, CublasProducts::Create(device_.arena(), device_.stream().handle));
    ours_ = std::make_unique<Products>(std::move(cublas), device_.stream());
    ABSL_RETURN_IF_ERROR(in_.SetUp(device_, kMaxRows, kIntermediate));
    ABSL_ASSIGN_OR_RETURN(probe_input_, device_.RandomValues(kMaxRows, kIntermediate));
    ABSL_ASSIGN_OR_RETURN(out_, device_.RandomValues(kMaxRows, kMaxColumns));
    for (size_t i = 0; i < weights_.size(); ++i) {
      constexpr std::array<std::pair<int, int>, kPerLayer> kShapes = {
          {{kHidden, kHeads.num_heads * kHeads.head_dim + 2 * kHeads.num_kv_heads * kHeads.head_dim},
           {kHidden, kHidden},
           {kHidden, 2 * kIntermediate},
           {kIntermediate, kHidden}}};
      const auto [inputs, outputs] = kShapes[i % kPerLayer];
      weights_[i] = {inputs, outputs};
      ABSL_RETURN_IF_ERROR(weights_[i].operand.SetUp(device_, outputs, inputs));
    }
    return absl::OkStatus();
  }

  absl::Status Measure(Operands type, std::string_view name, Report report) {
    for (int i = 0; i < kPerLayer; ++i) {
      const ProductUse use{kMaxRows,
                           probe_input_,
                           out_,
                           {weights_[i].operand.values(type), weights_[i + kPerLayer].operand.values(type)}};
      ABSL_RETURN_IF_ERROR(
          ours_->Prepare({weights_[i].inputs, weights_[i].outputs, false, false, type}, use));
    }
    for (const int rows : {1, 16, 32, 40, 64, 128, 192, 256, 1024, kMaxRows}) {
      ABSL_ASSIGN_OR_RETURN(Measurement measurement, MeasureRows(type, rows));
      measurement.kernel = absl::StrCat("a layer's products, ", name);
      report(measurement);
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Measurement> MeasureRows(Operands type, int rows) {
    std::vector<ProductParams> products;
    std::set<std::string_view> kernels;
    double weights = 0;
    for (const Weight& weight : weights_) {
      products.push_back(weight.Times(in_, out_, rows, type));
      ABSL_ASSIGN_OR_RETURN(const ProductKernel* kernel, ours_->KernelFor(products.back()));
      kernels.insert(kernel->name);
      if (products.size() <= kPerLayer) weights += 1.0 * weight.inputs * weight.outputs;
    }
    const bool is_fp8 = type != Operands::kBf16;
    ABSL_ASSIGN_OR_RETURN(const double each, device_.Time(static_cast<int>(products.size()),
                                                          [&](int i) { return ours_->Run(products[i]); }));
    ABSL_ASSIGN_OR_RETURN(const double library, TimeLibrary(device_, *cublas_, products));
    return Measurement{.shape = absl::StrCat(rows, " (", absl::StrJoin(kernels, ", "), ")"),
                       .seconds = kPerLayer * each,
                       .bytes = weights * (is_fp8 ? 1 : 2),
                       .flops = 2 * weights * rows,
                       .computes_in_fp8 = is_fp8,
                       .baseline_seconds = kPerLayer * library};
  }

  Device& device_;
  std::unique_ptr<CublasProducts> cublas_;
  std::unique_ptr<Products> ours_;
  Operand in_;
  Bf16* probe_input_ = nullptr;
  Bf16* out_ = nullptr;
  std::array<Weight, size_t{2} * kPerLayer> weights_;
};

}  // namespace

absl::StatusOr<Ceilings> MeasureCeilings(Device& device) {
  constexpr int kRows = 1 << 16;
  constexpr int64_t kBytes = int64_t{kRows} * kRows * sizeof(Bf16);
  ABSL_ASSIGN_OR_RETURN(const Bf16* data, device.RandomValues(kRows, kRows));
  ABSL_ASSIGN_OR_RETURN(uint32_t* checksum, device.Allocate<uint32_t>(1));
  const ReadMemoryParams read{reinterpret_cast<const std::byte*>(data), kBytes, checksum};
  ABSL_ASSIGN_OR_RETURN(const double read_seconds, device.Time(2, [&](int /*launch*/) {
    return Launched(LaunchReadMemory(read, device.stream()));
  }));

  Weight square{kMaxRows, kMaxRows};
  Operand in;
  ABSL_RETURN_IF_ERROR(square.operand.SetUp(device, kMaxRows, kMaxRows));
  ABSL_RETURN_IF_ERROR(in.SetUp(device, kMaxRows, kMaxRows));
  ABSL_ASSIGN_OR_RETURN(Bf16 * out, device.RandomValues(kMaxRows, kMaxRows));
  ABSL_ASSIGN_OR_RETURN(const auto cublas, CublasProducts::Create(device.arena(), device.stream().handle));
  const auto flops = [&](Operands type) -> absl::StatusOr<double> {
    ABSL_ASSIGN_OR_RETURN(const double seconds,
                          TimeLibrary(device, *cublas, {square.Times(in, out, kMaxRows, type)}));
    return seconds == 0 ? 0 : 2.0 * kMaxRows * kMaxRows * kMaxRows / seconds;
  };
  Ceilings ceilings{kBytes / read_seconds};
  ABSL_ASSIGN_OR_RETURN(ceilings.bf16_flops, flops(Operands::kBf16));
  if (device.stream().is_hopper) {
    ABSL_ASSIGN_OR_RETURN(ceilings.fp8_flops, flops(Operands::kFp8Rows));
  }
  return ceilings;
}

absl::Status MeasureProducts(Device& device, Report report) {
  LayerSuite suite(device);
  ABSL_RETURN_IF_ERROR(suite.SetUp());
  ABSL_RETURN_IF_ERROR(suite.Measure(Operands::kBf16, "bf16", report));
  if (!device.stream().is_hopper) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(suite.Measure(Operands::kFp8Rows, "FP8 rows", report));
  return suite.Measure(Operands::kFp8Blocks, "FP8 blocks", report);
}

}  // namespace baton::cuda

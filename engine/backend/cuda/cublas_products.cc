#include "engine/backend/cuda/cublas_products.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/memory/memory.h"
#include "base/status.h"

namespace baton::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = 32 << 20;
constexpr int kMaxSuggestions = 8;

}  // namespace

// cuBLASLt is column-major, so it is asked for out^T = weight x in^T. These live on the stack and own
// nothing.
struct CublasProducts::Descriptors {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t weight;
  cublasLtMatrixLayoutOpaque_t in;
  cublasLtMatrixLayoutOpaque_t out;
};

absl::StatusOr<std::unique_ptr<CublasProducts>> CublasProducts::Create(DeviceArena& arena,
                                                                       cudaStream_t stream) {
  ABSL_ASSIGN_OR_RETURN(const CublasLibrary* library, LoadCublas());
  ABSL_ASSIGN_OR_RETURN(std::byte * workspace,
                        arena.Allocate<std::byte>(kWorkspaceBytes, "cuBLASLt's workspace"));
  cublasLtHandle_t handle = nullptr;
  ABSL_RETURN_IF_ERROR(library->Check(library->Create(&handle), "starting"));
  return absl::WrapUnique(new CublasProducts(*library, Handle(handle, library->Destroy), workspace, stream));
}

CublasProducts::CublasProducts(const CublasLibrary& library, Handle handle, void* workspace,
                               cudaStream_t stream)
    : library_(library), handle_(std::move(handle)), workspace_(workspace), stream_(stream) {}

absl::Status CublasProducts::Describe(const ProductParams& product, Descriptors& descriptors) const {
  absl::Status status;
  const auto check = [&](cublasStatus_t result) {
    status.Update(library_.Check(result, "describing a product"));
  };
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(library_.MatmulDescSetAttribute(&descriptors.operation, attribute, &value, sizeof(value)));
  };
  const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int width, int rows) {
    check(library_.MatrixLayoutInit_internal(&layout, sizeof(layout), type, width, rows, width));
  };

  check(library_.MatmulDescInit_internal(&descriptors.operation, sizeof(descriptors.operation),
                                         CUBLAS_COMPUTE_32F, CUDA_R_32F));
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (product.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<uintptr_t>(product.bias));
  }
  const bool is_fp8 = product.operands != Operands::kBf16;
  if (is_fp8) {
    const bool by_blocks = product.operands == Operands::kFp8Blocks;
    constexpr auto kByRows = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, by_blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : kByRows);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, by_blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : kByRows);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, reinterpret_cast<uintptr_t>(product.weight_scales));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, reinterpret_cast<uintptr_t>(product.in_scales));
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(!by_blocks));
  }
  const cudaDataType type = is_fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  lay_out(descriptors.weight, type, product.inputs, product.outputs);
  lay_out(descriptors.in, type, product.inputs, product.rows);
  lay_out(descriptors.out, product.out_is_fp32 ? CUDA_R_32F : CUDA_R_16BF, product.outputs, product.rows);
  return status;
}

absl::StatusOr<std::vector<CublasProducts::Algorithm>> CublasProducts::Suggest(const ProductParams& product,
                                                                               Splits splits) const {
  constexpr std::string_view kDoing = "suggesting algorithms";
  Descriptors descriptors{};
  ABSL_RETURN_IF_ERROR(Describe(product, descriptors));

  cublasLtMatmulPreferenceOpaque_t preference{};
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return library_.Check(
        library_.MatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)), kDoing);
  };
  ABSL_RETURN_IF_ERROR(
      library_.Check(library_.MatmulPreferenceInit_internal(&preference, sizeof(preference)), kDoing));
  ABSL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes));
  if (splits == Splits::kForbidden) {
    ABSL_RETURN_IF_ERROR(
        prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE}));
  }

  std::array<cublasLtMatmulHeuristicResult_t, kMaxSuggestions> results{};
  int count = 0;
  const cublasStatus_t status = library_.MatmulAlgoGetHeuristic(
      handle_.get(), &descriptors.operation, &descriptors.weight, &descriptors.in, &descriptors.out,
      &descriptors.out, &preference, kMaxSuggestions, results.data(), &count);
  std::vector<Algorithm> algorithms;
  // Which of the two it gives for a shape or a scaling that it lacks varies.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return algorithms;
  ABSL_RETURN_IF_ERROR(library_.Check(status, kDoing));
  for (int i = 0; i < count; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(results[i].algo);
  }
  return algorithms;
}

absl::Status CublasProducts::Run(const ProductParams& product, const Algorithm& algorithm) const {
  Descriptors descriptors{};
  ABSL_RETURN_IF_ERROR(Describe(product, descriptors));
  const float one = 1;
  const float zero = 0;
  return library_.Check(
      library_.Matmul(handle_.get(), &descriptors.operation, &one, product.weight, &descriptors.weight,
                      product.in, &descriptors.in, &zero, product.out, &descriptors.out, product.out,
                      &descriptors.out, &algorithm, workspace_, kWorkspaceBytes, stream_),
      "multiplying");
}

}  // namespace baton::cuda

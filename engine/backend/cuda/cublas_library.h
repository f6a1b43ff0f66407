// cuBLASLt, loaded at run time, so that a build with CUDA also starts on a host without NVIDIA's libraries.
#pragma once

#include <cublasLt.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::cuda {

#define BATON_CUBLAS_FUNCTIONS(X)  \
  X(Create)                        \
  X(Destroy)                       \
  X(GetStatusString)               \
  X(Matmul)                        \
  X(MatmulAlgoGetHeuristic)        \
  X(MatmulDescInit_internal)       \
  X(MatmulDescSetAttribute)        \
  X(MatmulPreferenceInit_internal) \
  X(MatmulPreferenceSetAttribute)  \
  X(MatrixLayoutInit_internal)

// Each function has its name in cublasLt.h, less the prefix.
struct CublasLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define BATON_DECLARE(name) decltype(&cublasLt##name) name = nullptr;
  BATON_CUBLAS_FUNCTIONS(BATON_DECLARE)
#undef BATON_DECLARE

  // `doing` completes "cuBLASLt failed while ...".
  absl::Status Check(cublasStatus_t status, std::string_view doing) const;
};

// Looks where the dynamic linker does, then in CUDA_HOME and the usual toolkit folders. Loads once a process.
absl::StatusOr<const CublasLibrary*> LoadCublas();

}  // namespace baton::cuda

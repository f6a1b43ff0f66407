// Checks, bit for bit, that a matrix repeats the rows of a smaller one.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct CompareRowsParams {
  const void* actual = nullptr;  // Row r should equal row r % expected_rows of `expected`.
  const void* expected = nullptr;
  int rows = 0;
  int expected_rows = 0;
  int row_bytes = 0;           // A multiple of 16.
  int32_t* differs = nullptr;  // Set to 1 on any difference, and otherwise left alone.
};

cudaError_t LaunchCompareRows(const CompareRowsParams& params, Stream stream);

}  // namespace baton::cuda

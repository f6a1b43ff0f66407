#include <iostream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tests/bench/cuda/benchmarks.h"

int main(int argc, char** argv) {
  const std::string_view which = argc == 2 ? argv[1] : "";
  if (which != "kernels" && which != "steps") {
    std::cerr << "usage: cuda_bench kernels|steps\n";
    return 2;
  }
  const absl::StatusOr<std::string> report =
      which == "kernels" ? baton::cuda::BenchmarkKernels() : baton::cuda::BenchmarkSteps();
  if (!report.ok()) {
    std::cerr << "cuda_bench: " << report.status().message() << '\n';
    return 1;
  }
  std::cout << *report << '\n';
  return 0;
}

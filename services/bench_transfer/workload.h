// What the benchmark moves, and the ways in which it does.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace baton::bench {

// By default, 4,096 tokens of Llama-3.1-8B in blocks of 64.
struct Workload {
  int blocks = 64;
  int block_bytes = 8 << 20;
  int gpu_index = 0;
  double seconds = 0.5;  // Of each of a row's two timings.

  uint64_t bytes() const { return uint64_t{1} * blocks * block_bytes; }
};

struct Row {
  std::string_view name;
  std::string_view description;
  bool on_gpu = false;
  std::string_view transport;  // Empty for a plain copy, which is the ceiling of the rows after it.
  bool gather = false;
  const char* ucx_tls = nullptr;
};

inline constexpr std::array kRows = {
    Row{"gpu_copy", "one plain copy, within a process", true},
    Row{"gpu_gather", "gather kernel over a mapping", true, "ucx", /*gather=*/true},
    Row{"gpu_ucx", "UCX gets", true, "ucx"},
    Row{"gpu_ucx_tcp", "UCX, held to TCP", true, "ucx", false, "tcp,cuda_copy"},
    Row{"gpu_nccl", "NCCL, which shares a GPU by network", true, "nccl"},
    Row{"host_copy", "one plain copy, within a process"},
    Row{"host_ucx", "UCX gets", false, "ucx"},
    Row{"host_ucx_tcp", "UCX, held to TCP", false, "ucx", false, "tcp"},
};

}  // namespace baton::bench

// A worker's settings. Each field is the flag of the same name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/shard.h"

namespace baton {

struct EngineOptions {
  std::string model;  // A Hugging Face name or a folder.
  std::string revision = "main";
  bool dummy_weights = false;      // --load-format dummy
  bool fp8_weights = false;        // --quantization fp8
  std::string speculative_config;  // JSON.

  std::vector<std::string> lora_modules;  // Each is NAME=SOURCE, or JSON with "name" and "path".
  bool enable_lora = false;
  // With `enable_lora`, the room for adapters. Either way, it grows to fit `lora_modules`.
  int max_loras = 4;
  int max_lora_rank = 16;

  std::string device = "auto";  // "auto", "cpu", "cuda" or "cuda:N".
  std::optional<int> threads;   // Of all the ranks on this node. Unset: the cores that they may use.

  int tensor_parallel_size = 1;
  bool enable_expert_parallel = false;
  // Otherwise a node's ranks take the GPU that `device` names, and those after it.
  bool ranks_share_gpu = false;
  // The ranks are divided evenly among the nodes, and those of several nodes meet at the master's address.
  int nnodes = 1;
  int node_rank = 0;
  int local_rank = 0;
  std::string master_addr = "127.0.0.1";
  int master_port = 29501;

  // Unset: the model's own limit, or what the pool holds if that is less.
  std::optional<int> max_model_len;
  int max_num_seqs = 256;
  // Unset: 8,192 on a GPU and 512 on a CPU.
  std::optional<int> max_num_batched_tokens;
  int block_size = 64;
  std::string kv_cache_dtype = "auto";
  bool enable_prefix_caching = true;

  // Unset: on a GPU, what is left of `gpu_memory_utilization` of its memory; on a CPU, half of what is
  // available, up to 4 GiB or one sequence of the longest length, whichever is more.
  std::optional<int> kv_cache_tokens;
  double gpu_memory_utilization = 0.9;
  // How many workers share the device and so its memory, this one included. `baton serve` sets it.
  int colocated_workers = 1;
  // GiB of host memory that keep blocks which the pool has evicted.
  double kv_offloading_size = 0;

  std::string kv_transport = "ucx";
  bool kv_require_fast_path = false;
  double kv_lease_seconds = 30;
  double peer_timeout_seconds = 3;
  // The address that the transport may listen on. A loopback address keeps it off the network.
  std::string host = "127.0.0.1";

  int ranks_per_node() const { return tensor_parallel_size / nnodes; }
  Shard shard() const { return {node_rank * ranks_per_node() + local_rank, tensor_parallel_size}; }
};

}  // namespace baton

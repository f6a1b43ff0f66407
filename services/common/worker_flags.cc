#include "services/common/worker_flags.h"

#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "services/common/log_flags.h"
#include "services/common/tls_flags.h"

namespace baton {
namespace {

absl::Status CheckDevice(std::string_view device) {
  if (device == "auto" || device == "cpu" || device == "cuda") return absl::OkStatus();
  int index = 0;
  if (absl::ConsumePrefix(&device, "cuda:") && absl::SimpleAtoi(device, &index) && index >= 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("must be auto, cpu, cuda or cuda:N");
}

void AddModelFlags(FlagSet& flags, WorkerOptions& options) {
  flags.Section("Model");
  flags.Add("--model", &options.engine.model, "A Hugging Face name or a folder").Required();
  flags.Add("--revision", &options.engine.revision, "The model's branch, tag or commit");
  flags.Add("--load-format", &options.load_format, "Where the weights come from; dummy makes them up")
      .OneOf({"auto", "safetensors", "dummy"})
      .Check([&options](std::string_view format) {
        options.engine.dummy_weights = format == "dummy";
        return absl::OkStatus();
      });
  flags.Add("--dtype", &options.dtype, "Type of weights and activations").OneOf({"auto", "bfloat16"});
  flags
      .Add("--quantization", &options.quantization,
           "Quantise the weights as they load; an FP8 checkpoint needs no flag")
      .OneOf({"fp8"})
      .Check([&options](std::string_view /*text*/) {
        options.engine.fp8_weights = true;
        return absl::OkStatus();
      });
  flags.Add("--speculative-config", &options.engine.speculative_config,
            R"(Speculative decoding, as JSON: {"method": "suffix"})");
}

void AddLoraFlags(FlagSet& flags, EngineOptions& engine) {
  flags.Section("LoRA");
  flags.Add("--lora-modules", &engine.lora_modules, "PEFT adapters, each as NAME=PATH").Verbatim();
  flags.Add("--enable-lora", &engine.enable_lora, "Keep room for adapters that are loaded at run time");
  flags.Add("--max-loras", &engine.max_loras, "With --enable-lora, the most adapters at once").Range(1, 1024);
  flags.Add("--max-lora-rank", &engine.max_lora_rank, "With --enable-lora, their highest rank").Range(1, 512);
}

void AddDeviceFlags(FlagSet& flags, WorkerOptions& options) {
  EngineOptions& engine = options.engine;
  flags.Section("Device");
  flags.Add("--device", &engine.device, "auto, cpu, cuda or cuda:N").Check(CheckDevice);
  flags.Add("--threads", &engine.threads, "CPU threads of all ranks here (default: the usable cores)")
      .Range(1, 1024);
  flags.Add("--gpu-memory-utilization", &engine.gpu_memory_utilization, "Share of the GPU's memory to use")
      .Range(0.01, 1);
  flags.Add("--colocated-workers", &engine.colocated_workers, "Workers that share the device, with this one")
      .Range(1, 1024);
}

void AddRankFlags(FlagSet& flags, WorkerOptions& options) {
  EngineOptions& engine = options.engine;
  flags.Section("Ranks");
  flags
      .Add("--tensor-parallel-size", &engine.tensor_parallel_size,
           "Processes that divide the model, each on a GPU of its own or on the CPU")
      .Range(1, kMaxRanks);
  flags.Add("--enable-expert-parallel", &engine.enable_expert_parallel,
            "Give each rank whole experts, not a part of each");
  flags.Add("--ranks-share-gpu", &engine.ranks_share_gpu, "Put a node's ranks on one GPU: slow, for tests");
  flags.Add("--nnodes", &engine.nnodes, "Nodes that the ranks are on").Range(1, kMaxRanks);
  flags.Add("--node-rank", &engine.node_rank, "Which node this is; node 0 serves").Range(0, kMaxRanks - 1);
  flags.Add("--master-addr", &engine.master_addr, "With several nodes, the address of node 0");
  flags.Add("--master-port", &engine.master_port, "With several nodes, where their ranks meet")
      .Range(1, 65535);
  flags.Add("--headless", &options.headless, "Accepted on nodes other than 0, which never serve");
  flags.Add("--local-rank", &engine.local_rank, "Set by a node's first rank, for the others that it starts")
      .Range(0, kMaxRanks - 1);
}

void AddSchedulingFlags(FlagSet& flags, EngineOptions& engine) {
  flags.Section("Scheduling");
  flags
      .Add("--max-model-len", &engine.max_model_len,
           "Most tokens of prompt and output (default: the model's)")
      .AtLeast(2);
  flags.Add("--max-num-seqs", &engine.max_num_seqs, "Most sequences in a step").Range(1, 1 << 16);
  flags
      .Add("--max-num-batched-tokens", &engine.max_num_batched_tokens,
           "Most tokens in a step (default: 8192 on a GPU, 512 on a CPU)")
      .Range(1, 1 << 20);
}

void AddKvFlags(FlagSet& flags, EngineOptions& engine) {
  flags.Section("KV cache");
  flags.Add("--kv-cache-tokens", &engine.kv_cache_tokens, "Tokens that the pool serves (default: by memory)")
      .AtLeast(1);
  flags.Add("--kv-cache-dtype", &engine.kv_cache_dtype, "Type of keys and values")
      .OneOf({"auto", "bfloat16", "fp8", "fp8_e4m3", "fp8_ds_mla", "nvfp4"});
  flags.Add("--block-size", &engine.block_size, "Tokens per block, a multiple of 16")
      .Range(16, 4096)
      .Check([&engine](std::string_view /*text*/) {
        return engine.block_size % 16 == 0 ? absl::OkStatus() : InvalidArgument("must be a multiple of 16");
      });
  flags.Add("--enable-prefix-caching", &engine.enable_prefix_caching, "Reuse the KV of shared prefixes");
  flags
      .Add("--kv-offloading-size", &engine.kv_offloading_size,
           "GiB of host memory that keep the blocks which the pool evicts")
      .Range(0, 1 << 16);
  flags.Add("--kv-transport", &engine.kv_transport, "What carries KV between workers").OneOf({"ucx", "nccl"});
  flags.Add("--kv-require-fast-path", &engine.kv_require_fast_path, "Refuse to move KV over sockets");
  flags.Add("--kv-lease-seconds", &engine.kv_lease_seconds, "How long blocks are held for a silent peer")
      .Range(0.1, 86400);
  flags
      .Add("--peer-timeout-seconds", &engine.peer_timeout_seconds,
           "How long a silent prefill worker is waited for")
      .Range(1, 86400);
}

void AddServiceFlags(FlagSet& flags, WorkerOptions& options) {
  flags.Section("Service");
  flags.Add("--host", &options.engine.host, "Address to listen on");
  flags.Add("--port", &options.port, "gRPC port; 0 picks a free one").Range(0, 65535);
  flags
      .Add("--metrics-port", &options.metrics_port, "Port of /metrics, /health and /live; 0 picks a free one")
      .Range(0, 65535);
  flags.Add("--ready-file", &options.ready_file, "File that gets the ports, as JSON, once ready");
  flags
      .Add("--drain-timeout-seconds", &options.drain_timeout_seconds,
           "How long requests may run after SIGTERM")
      .Range(0, 86400);
  flags
      .Add("--step-timeout-seconds", &options.step_timeout_seconds, "A longer step means the worker is stuck")
      .Range(0.1, 86400);
  AddClusterTlsFlags(flags, options.cluster_tls);
}

}  // namespace

void AddWorkerFlags(FlagSet& flags, WorkerOptions& options) {
  AddModelFlags(flags, options);
  AddServiceFlags(flags, options);
  AddDeviceFlags(flags, options);
  AddRankFlags(flags, options);
  AddSchedulingFlags(flags, options.engine);
  AddKvFlags(flags, options.engine);
  AddLoraFlags(flags, options.engine);
  AddLogFlags(flags);
}

absl::Status CheckRankFlags(const WorkerOptions& options) {
  const EngineOptions& engine = options.engine;
  if (engine.tensor_parallel_size % engine.nnodes != 0) {
    return InvalidArgument("--tensor-parallel-size is ", engine.tensor_parallel_size,
                           " but must be a multiple of --nnodes, which is ", engine.nnodes);
  }
  if (engine.node_rank >= engine.nnodes)
    return InvalidArgument("--node-rank is ", engine.node_rank, " but must be below --nnodes, which is ",
                           engine.nnodes);
  if (engine.local_rank >= engine.ranks_per_node()) {
    return InvalidArgument("--local-rank is ", engine.local_rank, " but must be below ",
                           engine.ranks_per_node(), ", the ranks of a node; leave it unset");
  }
  if (options.headless && engine.node_rank == 0)
    return InvalidArgument("--headless is set but node 0 serves; give this node its --node-rank");
  return absl::OkStatus();
}

}  // namespace baton

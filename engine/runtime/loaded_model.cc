#include "engine/runtime/loaded_model.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cpu/host_resources.h"
#include "engine/core/instant.h"
#include "engine/hub/hub.h"
#include "engine/model/config.h"
#include "engine/model/sharding.h"
#include "engine/runtime/model_weights.h"
#include "kv_transfer/nccl_exchange.h"
#include "kv_transfer/transports.h"

namespace baton {
namespace {

// Changes whenever workers of two builds could misread each other's hand-off messages or blocks.
constexpr std::string_view kHandoffProtocol = "1";

DType KvType(const EngineOptions& options) {
  if (options.kv_cache_dtype == "nvfp4") return DType::kNvfp4;
  return options.kv_cache_dtype.starts_with("fp8") ? DType::kFp8 : DType::kBf16;
}

std::string_view KvTypeName(DType type) {
  return type == DType::kNvfp4 ? "nvfp4" : type == DType::kFp8 ? "fp8" : "bf16";
}

// The served model, and then any that drafts for it.
using Models = std::vector<ModelConfig>;

KvLayout UnsizedLayout(const EngineOptions& options, const Models& models) {
  KvLayout layout;
  for (const ModelConfig& config : models)
    std::ranges::copy(MakeKvLayout(config, options.block_size, KvType(options)).groups,
                      std::back_inserter(layout.groups));
  return layout;
}

uint64_t AllWeightBytes(const Models& models) {
  uint64_t bytes = 0;
  for (const ModelConfig& config : models) bytes += WeightBytes(config);
  return bytes;
}

absl::StatusOr<StepLimits> LimitsFor(const EngineOptions& options, const ModelConfig& config, Device device) {
  const int max_model_len = options.max_model_len.value_or(config.max_model_len);
  if (max_model_len > config.max_model_len) {
    return InvalidArgument("--max-model-len is ", WithCommas(max_model_len),
                           " but the model's config.json allows ", WithCommas(config.max_model_len),
                           "; lower it or leave it unset");
  }
  constexpr int kPromptLogprobRows = 2 * kMaxChoices;
  constexpr int kEditsPerStep = 1 << 19;  // 256 penalised sequences of 2,048 distinct tokens.
  return StepLimits{.max_rows = options.max_num_batched_tokens.value_or(device.is_gpu ? 8192 : 512),
                    .max_spans = options.max_num_seqs,
                    .max_samples = std::max(options.max_num_seqs, kPromptLogprobRows),
                    .max_edits = std::max(config.vocab_size, kEditsPerStep),
                    // With the pool's size given, no workspace need be made for positions beyond it.
                    .max_positions = options.max_model_len.value_or(
                        std::min(max_model_len, options.kv_cache_tokens.value_or(max_model_len)))};
}

std::string DescribeBlocks(const KvLayout& layout) {
  std::string text;
  for (const CacheGroup& group : layout.groups) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", group.tokens_per_block, " tokens in ",
                    group.bytes_per_block, " bytes");
    if (group.kind == CacheGroup::Kind::kWindow) absl::StrAppend(&text, ", window ", group.window_tokens);
  }
  return text;
}

absl::Status LoadWeights(const EngineOptions& options, const ModelConfig& config, const AdapterPlan& adapters,
                         LoadedModel& loaded) {
  ABSL_ASSIGN_OR_RETURN(const ModelWeights fetched,
                        FetchWeights(options.model, options.revision, options.dummy_weights));
  const Checkpoint* const weights = fetched.checkpoint.get();
  ABSL_ASSIGN_OR_RETURN(loaded.model, LoadModel(config, weights, loaded.limits.max_positions, *loaded.backend,
                                                adapters.max_rank));
  ABSL_ASSIGN_OR_RETURN(loaded.adapters,
                        AdapterStore::Create(adapters, config, *loaded.backend, *loaded.group));
  ABSL_ASSIGN_OR_RETURN(loaded.fingerprint, ModelFingerprint(fetched.folder, config, weights));
  return loaded.speculation.LoadModel(loaded.limits.max_positions, *loaded.backend, loaded.fingerprint);
}

absl::StatusOr<int> HostTokens(const EngineOptions& options, const Models& models,
                               const LoadedModel& loaded) {
  const KvLayout unsized = UnsizedLayout(options, models);
  if (!loaded.device.is_gpu)
    return PlanHostTier(unsized, loaded.backend->Memory(), AllWeightBytes(models), options);
  const HostMemory host = ReadHostMemory();
  return PlanHostTier(unsized, {host.total_bytes, host.available_bytes}, 0, options);
}

// What must be equal for the ranks to run the same steps with the same arithmetic.
std::map<std::string, std::string> SharedSettings(const EngineOptions& options, const AdapterPlan& adapters,
                                                  const LoadedModel& loaded) {
  const StepLimits& limits = loaded.limits;
  return {{"numerics id", loaded.numerics_id},
          {"--max-num-batched-tokens", absl::StrCat(limits.max_rows)},
          {"--max-num-seqs", absl::StrCat(limits.max_spans)},
          {"--max-model-len", absl::StrCat(limits.max_positions)},
          {"--kv-offloading-size", absl::StrCat(options.kv_offloading_size)},
          {"--max-loras", absl::StrCat(adapters.slots)},
          {"--max-lora-rank", absl::StrCat(adapters.max_rank)}};
}

// The same for what is known only after loading.
std::map<std::string, std::string> SharedContents(const LoadedModel& loaded) {
  std::map<std::string, std::string> contents = loaded.fingerprint;
  // In the order of their slots.
  std::map<int, std::string> digests;
  for (const AdapterInfo& adapter : loaded.adapters->List())
    digests[*loaded.adapters->Find(adapter.digest)] = adapter.digest;
  contents["--lora-modules"] = absl::StrJoin(digests | std::views::values, ",");
  return contents;
}

// Every rank's pool is as large as the smallest can be.
absl::StatusOr<PoolPlan> PlanEqualPools(const EngineOptions& options, const KvLayout& unsized,
                                        const ForwardPass& forward, LoadedModel& loaded) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t workspace,
                        loaded.backend->WorkspaceBytes(unsized.SizedForTokens(1, 1), forward));
  MemoryUse memory = loaded.backend->Memory();
  memory.own_bytes += workspace;
  memory.available_bytes -= std::min(memory.available_bytes, workspace);
  ABSL_ASSIGN_OR_RETURN(const PoolPlan own, PlanPool(unsized, loaded.limits.max_positions, memory,
                                                     loaded.device.is_gpu, options));
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> all, loaded.group->Gather(absl::StrCat(own.tokens)));
  int tokens = own.tokens;
  for (const std::string& text : all) {
    if (int theirs = 0; absl::SimpleAtoi(text, &theirs)) tokens = std::min(tokens, theirs);
  }
  return PoolPlan{unsized.SizedForTokens(tokens, options.max_num_seqs), tokens,
                  std::min(own.max_model_len, tokens)};
}

absl::Status StartBackend(const EngineOptions& options, const Models& models, LoadedModel& loaded) {
  const ModelConfig& config = models.front();
  const KvLayout unsized = UnsizedLayout(options, models);
  // Before the pool is sized, since on a CPU the two share one memory.
  if (loaded.host_tokens > 0) {
    const uint64_t bytes = unsized.ForHostTier(loaded.host_tokens).TotalBytes();
    ABSL_RETURN_IF_ERROR(loaded.backend->AllocateHostPool(bytes));
    LOG(INFO) << HumanBytes(bytes) << " of host memory keep up to " << WithCommas(loaded.host_tokens)
              << " evicted tokens";
  }
  const ForwardPass forward = loaded.speculation.DescribePasses(*loaded.model, *loaded.backend);
  ABSL_ASSIGN_OR_RETURN(loaded.pool, PlanEqualPools(options, unsized, forward, loaded));
  Models whole;
  for (const ModelConfig& model : models) {
    std::ranges::copy(CountKvHeads(model), std::back_inserter(loaded.kv_heads));
    whole.push_back(Unsharded(model));
  }
  loaded.limits.max_positions = loaded.pool.max_model_len;
  if (!options.max_model_len && loaded.pool.max_model_len < config.max_model_len) {
    LOG(WARNING) << "--max-model-len is " << WithCommas(loaded.pool.max_model_len)
                 << ", all that the KV cache holds, although the model allows "
                 << WithCommas(config.max_model_len);
  }
  loaded.fingerprint["protocol"] = kHandoffProtocol;
  loaded.fingerprint["kv_transport"] = options.kv_transport;
  loaded.fingerprint["quantization"] = DescribeQuantization(config);
  loaded.fingerprint["kv_cache_dtype"] = KvTypeName(KvType(options));
  loaded.fingerprint["kv_blocks"] = DescribeBlocks(UnsizedLayout(options, whole));
  loaded.fingerprint["kv_format"] = loaded.backend->Info().kv_tile_format;
  return loaded.backend->Start(loaded.pool.layout, forward);
}

BackendOptions BackendOptionsFor(const EngineOptions& options, const Models& models,
                                 const LoadedModel& loaded) {
  const int threads = options.threads.value_or(UsableCores() / options.colocated_workers);
  BackendOptions backend = {.limits = loaded.limits,
                            .vocab_size = loaded.vocab_size,
                            .threads = std::max(1, threads / options.ranks_per_node()),
                            .kv_type = KvType(options),
                            .shard = models.front().shard,
                            .exchange = loaded.group.get(),
                            .stream_exchange = loaded.stream_exchange.get()};
  for (const ModelConfig& config : models) {
    backend.num_heads = std::max(backend.num_heads, config.shard.Of(config.num_heads).count);
    backend.head_dim = std::max(backend.head_dim, config.LargestHeadDim());
  }
  return backend;
}

std::string NumericsId(const BackendInfo& backend, const ModelConfig& config) {
  if (config.shard.is_whole()) return backend.numerics_id;
  return absl::StrCat(backend.numerics_id, "-tp", config.shard.ranks,
                      config.experts && config.experts->stay_whole ? "-ep" : "");
}

TransportOptions TransportOptionsFor(const EngineOptions& options) {
  return {.host = options.host,
          .require_fast_path = options.kv_require_fast_path,
          .shares_gpu =
              options.colocated_workers > 1 || (options.ranks_share_gpu && options.ranks_per_node() > 1),
          .patience_seconds = options.peer_timeout_seconds};
}

// Gives this rank its own GPU, and the means to reach the others'. Returns null if it needs neither.
absl::StatusOr<nccl::Exchange*> PrepareGpuRank(const EngineOptions& options, LoadedModel& loaded) {
  if (!loaded.device.is_gpu || options.shard().is_whole()) return nullptr;
  if (!options.ranks_share_gpu) {
    const int last = loaded.device.gpu_index + options.ranks_per_node() - 1;
    ABSL_RETURN_IF_ERROR(WithContext(
        ResolveDevice(absl::StrCat("cuda:", last)).status(),
        absl::StrCat("--tensor-parallel-size needs ", options.ranks_per_node(), " GPUs on this node")));
    loaded.device.gpu_index += options.local_rank;
  }
  TransportOptions network = TransportOptionsFor(options);
  network.require_fast_path = false;  // That is asked only of KV.
  ABSL_RETURN_IF_ERROR(nccl::PrepareEnvironment(network));
  ABSL_ASSIGN_OR_RETURN(const nccl::Library library, nccl::LoadLibrary());
  loaded.stream_exchange = std::make_unique<nccl::Exchange>(library);
  return static_cast<nccl::Exchange*>(loaded.stream_exchange.get());
}

absl::Status Load(const EngineOptions& options, std::function<absl::Status(int port)> on_waiting,
                  LoadedModel& loaded) {
  const Instant began = std::chrono::steady_clock::now();
  ranks::Group& group = *loaded.group;
  if (options.kv_transport == "nccl" && !group.shard().is_whole())
    return InvalidArgument("--kv-transport is nccl, which serves only workers of one rank; use ucx");
  ABSL_ASSIGN_OR_RETURN(loaded.device, ResolveDevice(options.device));
  ABSL_RETURN_IF_ERROR(CheckTransport(options.kv_transport, loaded.device.is_gpu));
  ABSL_RETURN_IF_ERROR(loaded.speculation.Read(options, loaded.device.is_gpu));
  ABSL_ASSIGN_OR_RETURN(loaded.folder, FetchModel(options.model, options.revision, ModelFiles::kMetadata));
  ABSL_ASSIGN_OR_RETURN(ModelConfig config, LoadModelConfig(loaded.folder));
  config.quantization.at_load = options.fp8_weights;
  ABSL_ASSIGN_OR_RETURN(config,
                        ShardConfig(std::move(config), group.shard(), options.enable_expert_parallel));
  ABSL_ASSIGN_OR_RETURN(loaded.limits, LimitsFor(options, config, loaded.device));
  loaded.vocab_size = config.vocab_size;

  ABSL_RETURN_IF_ERROR(CheckSupported(config, KvType(options)));
  ABSL_RETURN_IF_ERROR(loaded.speculation.PlanModel(config, KvType(options)));
  Models models = {config};
  if (const ModelConfig* drafter = loaded.speculation.model_config()) models.push_back(*drafter);

  ABSL_ASSIGN_OR_RETURN(nccl::Exchange* const between_gpus, PrepareGpuRank(options, loaded));
  ABSL_ASSIGN_OR_RETURN(loaded.backend,
                        CreateBackend(loaded.device, BackendOptionsFor(options, models, loaded)));
  ABSL_RETURN_IF_ERROR(
      CheckWeightsFit(AllWeightBytes(models), loaded.backend->Memory(), loaded.device.is_gpu, options));
  ABSL_ASSIGN_OR_RETURN(loaded.host_tokens, HostTokens(options, models, loaded));
  ABSL_ASSIGN_OR_RETURN(const AdapterPlan adapters, PlanAdapters(options));
  loaded.numerics_id = NumericsId(loaded.backend->Info(), config);

  ABSL_RETURN_IF_ERROR(group.Join(std::move(on_waiting)));
  ABSL_RETURN_IF_ERROR(group.Agree(SharedSettings(options, adapters, loaded)));
  if (between_gpus != nullptr) {
    ABSL_RETURN_IF_ERROR(between_gpus->Connect(group.shard(), loaded.device.gpu_index,
                                               std::bind_front(&ranks::Group::Gather, &group)));
  }
  ABSL_RETURN_IF_ERROR(LoadWeights(options, config, adapters, loaded));
  ABSL_RETURN_IF_ERROR(StartBackend(options, models, loaded));
  ABSL_RETURN_IF_ERROR(group.Agree(SharedContents(loaded)));

  LOG(INFO) << absl::StrFormat("loaded %s on %s in %.1f s: %s of weights, %s of KV cache for %s tokens",
                               config.architecture, loaded.backend->Info().device,
                               SecondsBetween(began, std::chrono::steady_clock::now()),
                               HumanBytes(AllWeightBytes(models)),
                               HumanBytes(loaded.pool.layout.TotalBytes()), WithCommas(loaded.pool.tokens));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadedModel> LoadAndStart(const EngineOptions& options,
                                         ranks::Group::FailureHandler on_failure,
                                         std::function<absl::Status(int port)> on_waiting) {
  LoadedModel loaded{.group = std::make_unique<ranks::Group>(options, std::move(on_failure))};
  if (absl::Status status = Load(options, std::move(on_waiting), loaded); !status.ok())
    return loaded.group->Leave(std::move(status));
  return loaded;
}

absl::StatusOr<std::unique_ptr<Transport>> CreateRankTransport(const EngineOptions& options,
                                                               const LoadedModel& loaded,
                                                               Transport::Listener* listener) {
  return CreateTransport(options.kv_transport,
                         {loaded.backend->Pool(), loaded.device.is_gpu, loaded.device.gpu_index},
                         TransportOptionsFor(options), listener);
}

}  // namespace baton

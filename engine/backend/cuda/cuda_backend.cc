#include "engine/backend/cuda/cuda_backend.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "engine/backend/cuda/adapter_slots.h"
#include "engine/backend/cuda/cublas_library.h"
#include "engine/backend/cuda/cublas_products.h"
#include "engine/backend/cuda/gpu.h"
#include "engine/backend/cuda/host_pool.h"
#include "engine/backend/cuda/matrices.h"
#include "engine/backend/cuda/model_survey.h"
#include "engine/backend/cuda/packed_matrices.h"
#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/rank_collectives.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/sampler.h"
#include "engine/backend/cuda/step_packer.h"
#include "engine/backend/cuda/step_runner.h"
#include "engine/backend/cuda/weight_uploader.h"
#include "kernels/cuda/attention_plan.h"

namespace baton {
namespace cuda {
namespace {

// Raised by any change to a kernel that can change a bit of its results.
constexpr int kNumericsVersion = 7;

absl::Status NotStarted() { return absl::FailedPreconditionError("the CUDA back end has not been started"); }

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendOptions& options, Gpu gpu, OwnedStream stream)
      : options_(options),
        gpu_(std::move(gpu)),
        owned_stream_(std::move(stream)),
        stream_(gpu_.Describe(owned_stream_.get())),
        arena_(stream_.handle),
        uploader_(stream_.handle, options.threads),
        matrices_(arena_, uploader_, stream_, options.limits.max_rows) {}

  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  // Steps in flight still use the memory that is about to be freed.
  ~CudaBackend() override {
    if (Activate().ok()) cudaStreamSynchronize(stream_.handle);
  }

  // The large workspaces come first, so that Memory() accounts for them when the pool is sized.
  absl::Status AllocateWorkspaces() {
    ABSL_ASSIGN_OR_RETURN(auto cublas, CublasProducts::Create(arena_, stream_.handle));
    products_ = std::make_unique<Products>(std::move(cublas), stream_);
    const int64_t floats = std::max<int64_t>(kDecodeWorkspaceFloats, Sampler::WorkspaceFloats(options_));
    ABSL_ASSIGN_OR_RETURN(partials_, arena_.Allocate<float>(floats, "decode attention and sampling"));
    ABSL_ASSIGN_OR_RETURN(sampler_, Sampler::Create(options_, partials_, arena_, stream_));
    return absl::OkStatus();
  }

  BackendInfo Info() const override {
    return {.device = absl::StrCat("cuda:", gpu_.index, " (", gpu_.name, ")"),
            // The toolkit supplies the kernels' exp and log. cuBLASLt's version changes no bit.
            .numerics_id = absl::StrCat("cuda-v", kNumericsVersion, "-sm", gpu_.architecture, "-toolkit",
                                        CUDART_VERSION),
            .kv_tile_format = "token-major",
            .decode_matches_prefill = false,
            .pool_is_on_gpu = true};
  }

  MemoryUse Memory() const override {
    size_t free = 0;
    size_t total = 0;
    // A failed device has no memory to offer, and the next call says why.
    if (!Activate().ok() || cudaMemGetInfo(&free, &total) != cudaSuccess)
      return {.own_bytes = arena_.bytes()};
    return {.total_bytes = total, .available_bytes = free, .own_bytes = arena_.bytes()};
  }

  absl::StatusOr<Matrix> LoadMatrix(std::span<const HostTensor> parts) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return matrices_.Load(parts);
  }

  absl::StatusOr<Matrix> LoadFp8Matrix(std::span<const HostTensor> parts, MatrixFormat format,
                                       std::span<const float> scales) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return matrices_.LoadFp8(parts, format, scales);
  }

  absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> parts) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return cuda::LoadPackedMatrix(parts, arena_, uploader_, stream_);
  }

  absl::StatusOr<Matrix> Quantize(const Matrix& matrix) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return matrices_.Quantize(matrix);
  }

  absl::StatusOr<Vector> LoadVector(std::span<const HostTensor> parts) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return matrices_.LoadVector(parts);
  }

  absl::StatusOr<Matrix> RandomMatrix(int rows, int columns, float amplitude, uint64_t seed) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return matrices_.Random(rows, columns, amplitude, seed);
  }

  absl::StatusOr<RopeTable> LoadRopeTable(std::span<const float> cos_sin, int rotary_dim) override {
    if (std::ssize(cos_sin) < int64_t{options_.limits.max_positions} * rotary_dim) {
      return InvalidArgument("a RoPE table of ", cos_sin.size(), " values does not cover ",
                             options_.limits.max_positions, " positions of width ", rotary_dim);
    }
    ABSL_ASSIGN_OR_RETURN(float* data, Allocate<float>(cos_sin.size(), "a RoPE table"));
    ABSL_RETURN_IF_ERROR(CudaStatus(
        cudaMemcpyAsync(data, cos_sin.data(), cos_sin.size_bytes(), cudaMemcpyHostToDevice, stream_.handle),
        "uploading a RoPE table"));
    ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(stream_.handle), "uploading a RoPE table"));
    return RopeTable{data, rotary_dim};
  }

  absl::StatusOr<Activation> NewActivation(int width) override {
    const int64_t rows = PaddedRows(options_.limits.max_rows);
    ABSL_ASSIGN_OR_RETURN(Bf16 * data, Allocate<Bf16>(rows * Stride({.width = width}), "activations"));
    return Activation{data, width};
  }

  absl::Status AllocateHostPool(uint64_t bytes) override {
    ABSL_RETURN_IF_ERROR(Activate());
    ABSL_ASSIGN_OR_RETURN(host_pool_, HostPool::Create(bytes));
    return absl::OkStatus();
  }

  absl::Status AllocateAdapters(int slots, int64_t slot_values) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return adapters_.Allocate(slots, slot_values, arena_, stream_.handle);
  }

  absl::Status WriteAdapter(int slot, std::span<const uint16_t> values) override {
    ABSL_RETURN_IF_ERROR(Activate());
    return adapters_.Write(slot, values);
  }

  void SetGuessingPass(const ForwardPass& guess) override { guess_ = guess; }

  absl::StatusOr<uint64_t> WorkspaceBytes(const KvLayout& layout, const ForwardPass& forward) const override {
    Families families;
    ABSL_ASSIGN_OR_RETURN(const ModelNeeds needs, SurveyPasses(layout, forward, families));
    const int64_t rows = options_.limits.max_rows;
    int64_t words_per_row = needs.shrunk_floats_per_row;
    for (const auto& [activation, width] : needs.selections) words_per_row += width;
    const int64_t for_ranks =
        options_.shard.is_whole()
            ? 0
            : RankCollectives::WorkspaceBytes(options_.shard, rows * needs.summed_bytes_per_row);
    return needs.scratch_bytes + rows * words_per_row * SizeOf(DType::kF32) + for_ranks;
  }

  absl::Status Start(const KvLayout& layout, ForwardPass forward) override {
    if (runner_ != nullptr)
      return absl::FailedPreconditionError("the CUDA back end has been started already");
    ABSL_ASSIGN_OR_RETURN(const ModelNeeds needs, SurveyPasses(layout, forward, families_));
    ABSL_RETURN_IF_ERROR(uploader_.Finish());

    ABSL_ASSIGN_OR_RETURN(auto attention, DescribeAttention(needs, layout));
    attention.insert(families_.latent.groups().begin(), families_.latent.groups().end());
    packer_ = std::make_unique<StepPacker>(options_.limits, layout, needs.groups, std::move(attention),
                                           adapters_.size());
    PassContext context{.stream = stream_,
                        .products = products_.get(),
                        .sampler = &sampler_,
                        .packer = packer_.get(),
                        .families = &families_,
                        .adapters = &adapters_,
                        .shard = options_.shard,
                        .kv_type = options_.kv_type,
                        .partials = partials_,
                        .fp8_input = matrices_.fp8_input()};
    // Before the pool exists, since this borrows memory.
    ABSL_ASSIGN_OR_RETURN(context.head_input, PrepareProducts(needs));
    ABSL_RETURN_IF_ERROR(AllocateFor(needs, context));
    ABSL_ASSIGN_OR_RETURN(context.pool, Allocate<std::byte>(layout.TotalBytes(), "the KV cache"));
    pool_ = {context.pool, layout.TotalBytes()};
    ABSL_ASSIGN_OR_RETURN(runner_,
                          StepRunner::Create({std::move(forward), guess_}, context, options_.limits, arena_));
    return absl::OkStatus();
  }

  std::span<std::byte> Pool() override { return pool_; }

  absl::Status Launch(StepPlan plan) override {
    if (runner_ == nullptr) return NotStarted();
    ABSL_RETURN_IF_ERROR(Activate());
    return runner_->Launch(plan);
  }

  absl::Status SupplyMasks(std::span<const uint32_t> masks) override {
    if (runner_ == nullptr) return NotStarted();
    ABSL_RETURN_IF_ERROR(Activate());
    return runner_->SupplyMasks(masks);
  }

  absl::StatusOr<StepResult> Wait() override {
    if (runner_ == nullptr) return NotStarted();
    ABSL_RETURN_IF_ERROR(Activate());
    return runner_->Wait();
  }

  absl::Status CopyHostBlocks(const HostCopies& copies) override {
    if (runner_ == nullptr) return NotStarted();
    if (!host_pool_) return absl::FailedPreconditionError("the CUDA back end has no host pool");
    ABSL_RETURN_IF_ERROR(Activate());
    return host_pool_->Copy(copies, pool_.data());
  }

  absl::StatusOr<std::vector<float>> ReadLogits() override {
    if (runner_ == nullptr) return NotStarted();
    ABSL_RETURN_IF_ERROR(Activate());
    return sampler_.ReadLogits(runner_->last_logit_rows());
  }

 private:
  // The current device is a property of the calling thread.
  absl::Status Activate() const { return CudaStatus(cudaSetDevice(gpu_.index), "selecting the GPU"); }

  template <typename T>
  absl::StatusOr<T*> Allocate(uint64_t count, std::string_view what) {
    ABSL_RETURN_IF_ERROR(Activate());
    return arena_.Allocate<T>(count, what);
  }

  absl::StatusOr<ModelNeeds> SurveyPasses(const KvLayout& layout, const ForwardPass& forward,
                                          Families& families) const {
    ABSL_RETURN_IF_ERROR(Activate());
    Survey survey(layout, options_, stream_);
    SurveyPass(forward, families, survey);
    if (guess_) SurveyPass(guess_, families, survey);
    ABSL_RETURN_IF_ERROR(survey.status());
    return std::move(survey.needs());
  }

  // Returns the buffer for the heads' input.
  absl::StatusOr<Bf16*> PrepareProducts(const ModelNeeds& needs) {
    for (const auto& [shape, use] : needs.linears) ABSL_RETURN_IF_ERROR(products_->Prepare(shape, use));
    if (needs.heads.empty()) return nullptr;

    const int max_rows = options_.limits.max_samples;
    const int64_t widest = needs.heads.rbegin()->first.inputs;
    ABSL_ASSIGN_OR_RETURN(Bf16 * input, Allocate<Bf16>(PaddedRows(max_rows) * widest, "the head's input"));
    for (const auto& [shape, head] : needs.heads)
      ABSL_RETURN_IF_ERROR(products_->Prepare(shape, {max_rows, input, sampler_.logits(), {head.data}}));
    return input;
  }

  absl::Status AllocateFor(const ModelNeeds& needs, PassContext& context) {
    const int64_t rows = options_.limits.max_rows;
    if (needs.shrunk_floats_per_row > 0) {
      ABSL_RETURN_IF_ERROR(adapters_.AllocateWorkspace(needs.shrunk_floats_per_row * rows, arena_));
    }
    if (needs.scratch_bytes > 0) {
      ABSL_ASSIGN_OR_RETURN(context.scratch,
                            Allocate<std::byte>(needs.scratch_bytes, "the layers' workspace"));
    }
    for (const auto& [activation, width] : needs.selections) {
      ABSL_ASSIGN_OR_RETURN(context.selections[activation], Allocate<int32_t>(rows * width, "chosen rows"));
    }
    context.counted_experts = needs.counted_experts;
    if (needs.counted_experts > 0) {
      ABSL_ASSIGN_OR_RETURN(context.expert_rows, Allocate<uint32_t>(needs.counted_experts, "experts' loads"));
    }
    if (!options_.shard.is_whole()) {
      if (options_.stream_exchange == nullptr) return InvalidArgument("ranks on GPUs need a stream exchange");
      collectives_ = std::make_unique<RankCollectives>(options_.shard, *options_.stream_exchange, stream_);
      context.collectives = collectives_.get();
      ABSL_RETURN_IF_ERROR(collectives_->Start(rows * needs.summed_bytes_per_row, arena_));
    }
    return families_.Allocate(options_, arena_, stream_);
  }

  static absl::StatusOr<std::map<int, GroupAttention>> DescribeAttention(const ModelNeeds& needs,
                                                                         const KvLayout& layout) {
    std::map<int, GroupAttention> groups;
    for (const auto& [group, heads] : needs.attention_heads) {
      const CacheGroup& cache = layout.groups[group];
      GroupAttention& attention = groups[group];
      attention.heads = heads;
      attention.prompt_group_queries = PrefillGroupQueries(heads.head_dim);
      if (cache.kind == CacheGroup::Kind::kWindow) attention.window = cache.window_tokens;
      ABSL_RETURN_IF_ERROR(
          CudaStatus(FindDecodeResources(heads, &attention.decode),
                     absl::StrCat("fitting attention for head_dim ", heads.head_dim, " to this GPU")));
    }
    return groups;
  }

  BackendOptions options_;
  Gpu gpu_;
  OwnedStream owned_stream_;
  Stream stream_;
  DeviceArena arena_;
  WeightUploader uploader_;
  Matrices matrices_;
  std::unique_ptr<Products> products_;
  Sampler sampler_;
  float* partials_ = nullptr;
  AdapterSlots adapters_;
  Families families_;
  std::unique_ptr<RankCollectives> collectives_;
  ForwardPass guess_;

  std::span<std::byte> pool_;
  std::optional<HostPool> host_pool_;
  std::unique_ptr<StepPacker> packer_;
  std::unique_ptr<StepRunner> runner_;
};

}  // namespace
}  // namespace cuda

absl::Status ProbeCuda(int gpu_index) {
  ABSL_RETURN_IF_ERROR(cuda::FindGpu(gpu_index).status());
  return cuda::LoadCublas().status();
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const BackendOptions& options) {
  ABSL_ASSIGN_OR_RETURN(cuda::Gpu gpu, cuda::FindGpu(options.gpu_index));
  ABSL_RETURN_IF_ERROR(cuda::CudaStatus(cudaSetDevice(gpu.index), "opening the GPU"));
  ABSL_ASSIGN_OR_RETURN(cuda::OwnedStream stream, cuda::NewStream());
  auto backend = std::make_unique<cuda::CudaBackend>(options, std::move(gpu), std::move(stream));
  ABSL_RETURN_IF_ERROR(backend->AllocateWorkspaces());
  return backend;
}

}  // namespace baton

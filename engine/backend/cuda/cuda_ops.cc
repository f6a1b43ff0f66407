#include "engine/backend/cuda/cuda_ops.h"

#include <cstdint>
#include <optional>
#include <variant>

#include "engine/backend/cuda/attention_ops.h"
#include "engine/backend/cuda/families.h"
#include "engine/backend/cuda/matrices.h"
#include "engine/backend/cuda/packed_ops.h"
#include "engine/backend/cuda/rank_collectives.h"
#include "kernels/cuda/columns.h"
#include "kernels/cuda/finish_logits.h"
#include "kernels/cuda/gather_rows.h"
#include "kernels/cuda/hidden_states.h"
#include "kernels/cuda/layer_norm.h"
#include "kernels/cuda/rotate_heads.h"

namespace baton::cuda {
namespace {

class CudaOps final : public Ops {
 public:
  explicit CudaOps(Pass& pass) : pass_(pass), context_(pass.context()), families_(*context_.families) {}

  void Embed(const Matrix& table, Activation out) override {
    pass_.Run("launching the embedding", LaunchGatherRows,
              {.table = Values(table),
               .ids = &pass_.step_lists()->tokens,
               .pending_ids = context_.sampler->last_tokens(),
               .out = Values(out),
               .rows = pass_.rows(),
               .width = out.width,
               .first_id = context_.shard.Of(context_.sampler->vocab_size()).first,
               .num_ids = table.rows});
    SumOverRanks(out);
  }

  void RmsNorm(Activation in, const Vector& weight, float epsilon, Activation out) override {
    AddRmsNorm(in, Activation{}, weight, epsilon, out);
  }

  void AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                  Activation out) override {
    pass_.Defer(RmsNormParams{Values(update), Values(residual), Values(weight), Values(out), pass_.rows(),
                              out.width, epsilon});
  }

  void Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
              Activation out) override {
    const bool is_adapted = weight.adapter.parts > 0 && pass_.shape().adapter_tiles > 0;
    if (IsPacked(weight.format)) {
      PackedOps::EnqueueLinear(in, weight, bias, out, pass_);
      if (is_adapted) Adapt(weight.adapter, in, out, /*runs_beside_product=*/false);
      return;
    }
    ProductParams product{.in = Values(in),
                          .weight = weight.data,
                          .bias = Values(bias),
                          .out = out.data,
                          .rows = pass_.rows(),
                          .inputs = weight.columns,
                          .outputs = Stride(out),
                          .operands = OperandsOf(weight),
                          .weight_scales = static_cast<const float*>(weight.scales)};
    if (product.operands != Operands::kBf16)
      product.ReadFrom(pass_.Quantize(in, product.operands, is_adapted));
    pass_.Defer(product);
    if (!is_adapted) return;
    const absl::StatusOr<const ProductKernel*> kernel = context_.products->KernelFor(product);
    Adapt(weight.adapter, in, out, kernel.ok() && (*kernel)->tiling != nullptr);
  }

  void SiluMultiply(Activation gate_up, Activation out) override {
    auto* product = std::get_if<ProductParams>(&pass_.deferred());
    auto* packed = std::get_if<GatableLaunch>(&pass_.deferred());
    if (product != nullptr && product->out == gate_up.data && context_.products->ShouldGate(*product)) {
      product->is_gated = true;
      product->out = out.data;
      pass_.LaunchDeferred();
    } else if (packed != nullptr && packed->out == gate_up.data) {
      packed->gated = Values(out);
      pass_.LaunchDeferred();
    } else {
      Gate({}, gate_up, out);
    }
  }

  void Gate(const Gating& gating, Activation gate_up, Activation out) override {
    pass_.Defer(SiluMultiplyParams{Values(gate_up), Values(out), pass_.rows(), out.width, {}, gating});
  }

  void Logits(Activation in, const Matrix& head) override {
    if (context_.shard.is_whole()) return MultiplyLogitRows(in, head, context_.sampler->logits());
    const LogitRows own = LogitsInScratch(in, head);
    pass_.Enqueue([&] { return context_.collectives->GatherLogits(own, AllLogits()); });
  }

  void SumOverRanks(Activation values) override { pass_.SumOverRanks(values); }

  void LogitsOfSome(Activation in, const Matrix& head, const Vector& tokens) override {
    if (!context_.shard.leads()) return;
    const LogitRows some = LogitsInScratch(in, head);
    pass_.Run("spreading logits", LaunchSpreadLogits, {some, Floats(tokens), AllLogits()});
  }

  void CapLogits(float cap) override {
    if (context_.shard.leads()) pass_.Run("capping logits", LaunchCapLogits, {AllLogits(), cap});
  }

  void Add(Activation update, Activation sum) override {
    pass_.Run("adding rows", LaunchColumns,
              {Values(update), update.width, Values(sum), sum.width, pass_.rows(), sum.width, 1, true});
  }

  void Scale(Activation values, float factor) override {
    const int width = values.width;
    pass_.Run("scaling rows", LaunchColumns,
              {Values(values), width, Values(values), width, pass_.rows(), width, factor});
  }

  void CopyColumns(Activation in, int first_column, Activation out) override {
    pass_.Run("copying columns", LaunchColumns,
              {Values(in) + first_column, in.width, Values(out), out.width, pass_.rows(), out.width});
  }

  void PasteColumns(Activation in, int first_column, Activation out) override {
    pass_.Run("pasting columns", LaunchColumns,
              {Values(in), in.width, Values(out) + first_column, out.width, pass_.rows(), in.width});
  }

  void LayerNorm(const Vector& weight, const Vector& bias, float epsilon, Activation values) override {
    pass_.Run("launching a norm", LaunchLayerNorm,
              {Values(values), Floats(weight), Floats(bias), pass_.rows(), values.width, epsilon});
  }

  void NormaliseHeads(const Vector& weight, float epsilon, Activation values) override {
    const int heads = pass_.rows() * (values.width / weight.size);
    pass_.Run("launching a norm", LaunchRmsNorm,
              {Values(values), nullptr, Values(weight), Values(values), heads, weight.size, epsilon});
  }

  void Rotate(const Rotation& rotation, Activation values) override {
    pass_.Run("launching RoPE", LaunchRotateHeads,
              {.values = Values(values),
               .rows = pass_.rows(),
               .positions = &pass_.step_lists()->positions,
               .heads = values.width / rotation.head_dim,
               .head_dim = rotation.head_dim,
               .first_column = rotation.first_column,
               .cos_sin = Angles(rotation.rope),
               .rotary_dim = rotation.rope.rotary_dim,
               .pairs_are_neighbours = rotation.pairs_are_neighbours,
               .is_inverse = rotation.is_inverse,
               .lag = rotation.lag});
  }

  void StoreState(int group, Activation in) override {
    pass_.Run("storing hidden states", LaunchStoreStates, StatesOf(group, in));
  }

  void ReadPreviousState(int group, Activation out) override {
    pass_.Run("reading hidden states", LaunchReadPreviousStates, StatesOf(group, out));
  }

  void Attention(const AttentionLayer& layer, Activation qkv, Activation out) override {
    AttentionOps::EnqueueAttention(layer, qkv, out, pass_);
  }
  void StoreKv(const AttentionLayer& layer, Activation qkv) override {
    AttentionOps::EnqueueStoreKv(layer, qkv, pass_);
  }
  void Experts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out) override {
    families_.experts.EnqueueExperts(layer, router_in, in, out, pass_);
  }
  void LatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                       Activation out) override {
    families_.latent.EnqueueLatentAttention(layer, queries, latent, out, pass_);
  }
  void StoreLatent(const LatentLayer& layer, Activation latent) override {
    families_.latent.EnqueueStoreLatent(layer, latent, pass_);
  }
  void StoreRows(const CachedRows& cache, Activation in) override {
    families_.rows.EnqueueStoreRows(cache, in, pass_);
  }
  void Pool(const Pooling& pooling, Activation out) override {
    families_.rows.EnqueuePool(pooling, out, pass_);
  }
  void AttendToRows(const RowAttention& attention, Activation queries) override {
    families_.rows.EnqueueAttendToRows(attention, queries, pass_);
  }
  void SelectRows(const Index& index, Activation queries, Activation head_weights,
                  Activation selection) override {
    families_.index.EnqueueSelectRows(index, queries, head_weights, selection, pass_);
  }
  void GroupedLinear(Activation in, const Matrix& weight, int groups, Activation out) override {
    families_.index.EnqueueGroupedLinear(in, weight, groups, out, pass_);
  }
  void GatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                     Activation out) override {
    families_.streams.EnqueueGatherStreams(mixer, mixes, streams, out, pass_);
  }
  void ScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                      Activation streams) override {
    families_.streams.EnqueueScatterStreams(mixer, mixes, update, streams, pass_);
  }

 private:
  void Adapt(const AdapterSite& site, Activation in, Activation out, bool runs_beside_product) {
    LowRankParams low_rank = context_.adapters->ParamsFor(site);
    low_rank.tiles = &pass_.step_lists()->adapter_tiles;
    low_rank.max_tiles = pass_.shape().adapter_tiles;
    low_rank.in = Values(in);
    low_rank.out = Values(out);
    low_rank.runs_beside_product = runs_beside_product;
    pass_.Run("launching LoRA's shrink", LaunchShrink, low_rank);
    pass_.Run("launching LoRA's expand", LaunchExpand, low_rank);
  }

  HiddenStatesParams StatesOf(int group, Activation values) const {
    return {.values = Values(values),
            .rows = pass_.rows(),
            .width = values.width,
            .cache = reinterpret_cast<Bf16*>(pass_.first_block(group)),
            .tokens_per_block = pass_.cache_group(group).tokens_per_block,
            .positions = &pass_.step_lists()->positions,
            .block_tables = &pass_.lists(group)->block_tables,
            .table_starts = &pass_.lists(group)->table_starts};
  }

  LogitRows AllLogits() const {
    const Sampler& sampler = *context_.sampler;
    return {sampler.logits(), pass_.shape().logit_rows, sampler.vocab_size(), sampler.logit_stride()};
  }

  LogitRows LogitsInScratch(Activation in, const Matrix& head) {
    auto* logits = reinterpret_cast<float*>(pass_.scratch());
    MultiplyLogitRows(in, head, logits);
    return {logits, pass_.shape().logit_rows, head.rows, RoundUp(head.rows, kChunkValues)};
  }

  // The rows of `out` are padded to whole chunks.
  void MultiplyLogitRows(Activation in, const Matrix& head, float* out) {
    const int rows = pass_.shape().logit_rows;
    pass_.Run("gathering logit rows", LaunchGatherRows,
              {.table = Values(in),
               .ids = &pass_.step_lists()->logit_rows,
               .out = context_.head_input,
               .rows = rows,
               .width = in.width});
    pass_.Defer(ProductParams{.in = context_.head_input,
                              .weight = Values(head),
                              .out = out,
                              .out_is_fp32 = true,
                              .rows = rows,
                              .inputs = head.columns,
                              .outputs = RoundUp(head.rows, kChunkValues)});
  }

  Pass& pass_;
  const PassContext& context_;
  const Families& families_;
};

}  // namespace

absl::Status EnqueuePass(const ForwardPass& forward, const PassContext& context, const PassShape& shape) {
  Pass pass(context, shape);
  CudaOps ops(pass);
  forward(ops);
  return pass.Finish();
}

}  // namespace baton::cuda

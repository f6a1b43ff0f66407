#include "engine/backend/cuda/model_survey.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/numbers.h"
#include "engine/backend/cuda/attention_ops.h"
#include "engine/backend/cuda/matrices.h"
#include "engine/backend/cuda/packed_ops.h"
#include "engine/backend/cuda/rank_collectives.h"
#include "kernels/cuda/low_rank.h"
#include "kernels/cuda/rms_norm.h"

namespace baton::cuda {
namespace {

class Surveyor final : public Ops {
 public:
  Surveyor(Families& families, Survey& survey) : families_(families), survey_(survey) {}

  void Embed(const Matrix& table, Activation out) override {
    if (table.format != MatrixFormat::kBf16) survey_.Lack("a quantised embedding table");
    survey_.RequireWidth("an embedding", out, table.columns);
    survey_.RequireEqual("the embedding table's row count", table.rows, held_tokens());
    SumOverRanks(out);
  }

  void RmsNorm(Activation in, const Vector& weight, float /*epsilon*/, Activation out) override {
    survey_.RequireWidth("a norm's input", in, weight.size);
    survey_.RequireWidth("a norm's output", out, weight.size);
    if (weight.size > kMaxRmsNormWidth)
      survey_.Lack("a norm of ", weight.size, " values; the limit is ", kMaxRmsNormWidth);
  }

  void AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                  Activation out) override {
    survey_.RequireWidth("a residual", residual, weight.size);
    RmsNorm(update, weight, epsilon, out);
  }

  void Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
              Activation out) override {
    survey_.RequireWidth("a product's input", in, weight.columns);
    survey_.RequireEqual("the width of a product's output", out.width, weight.rows);
    if (bias || weight.format != MatrixFormat::kBf16 || weight.adapter.parts > 0)
      survey_.RequireMultiple("the width of a product's output", out.width, kChunkValues);
    if (bias) survey_.RequireEqual("a bias's size", bias->size, weight.rows);
    last_use_ = nullptr;
    if (IsPacked(weight.format)) {
      PackedOps::SurveyLinear(in, weight, bias, out, survey_);
    } else {
      last_use_ =
          &needs().linears[{weight.columns, Stride(out), bias.has_value(), false, OperandsOf(weight)}];
      last_use_->max_rows = survey_.options().limits.max_rows;
      last_use_->in = Values(in);
      last_use_->out = out.data;
      last_use_->weights.push_back(weight.data);
    }

    const AdapterSite& site = weight.adapter;
    for (const int output : site.first_outputs)
      survey_.RequireMultiple("the start of an adapted part", output, kChunkValues);
    needs().shrunk_floats_per_row =
        std::max(needs().shrunk_floats_per_row, ShrunkFloatsPerRow(site.inputs, site.parts, site.max_rank));
  }

  void SiluMultiply(Activation gate_up, Activation out) override {
    Gate({}, gate_up, out);
    if (last_use_ != nullptr && last_use_->out == gate_up.data) last_use_->gated = Values(out);
  }

  void Gate(const Gating& /*gating*/, Activation gate_up, Activation out) override {
    survey_.RequireMultiple("the intermediate size", out.width, kChunkValues);
    survey_.RequireWidth("gate and up", gate_up, 2 * out.width);
  }

  void Logits(Activation in, const Matrix& head) override {
    survey_.RequireEqual("the head's row count", head.rows, held_tokens());
    if (const Shard shard = survey_.options().shard; !shard.is_whole())
      NeedLogits(shard.ranks * RankCollectives::ShareStride(shard, survey_.options().vocab_size));
    UseHead(in, head);
  }

  void SumOverRanks(Activation values) override {
    needs().summed_bytes_per_row =
        std::max<int64_t>(needs().summed_bytes_per_row, int64_t{Stride(values)} * SizeOf(DType::kBf16));
  }

  void LogitsOfSome(Activation in, const Matrix& head, const Vector& tokens) override {
    survey_.RequireEqual("the count of a head's tokens", tokens.size, head.rows);
    if (head.rows > survey_.options().vocab_size)
      survey_.Reject("a head has more rows than there are tokens");
    NeedLogits(RoundUp(head.rows, kChunkValues));
    UseHead(in, head);
  }

  void CapLogits(float /*cap*/) override {}

  void Add(Activation update, Activation sum) override {
    survey_.RequireWidth("an update", update, sum.width);
  }
  void Scale(Activation values, float /*factor*/) override {
    survey_.RequireWidth("what is scaled", values, values.width);
  }
  void CopyColumns(Activation in, int first_column, Activation out) override {
    CheckColumns(in, first_column, out.width);
  }
  void PasteColumns(Activation in, int first_column, Activation out) override {
    CheckColumns(out, first_column, in.width);
  }

  void LayerNorm(const Vector& weight, const Vector& bias, float /*epsilon*/, Activation values) override {
    survey_.RequireWidth("a norm's input", values, weight.size);
    survey_.RequireEqual("a bias's size", bias.size, weight.size);
  }

  void NormaliseHeads(const Vector& weight, float epsilon, Activation values) override {
    survey_.RequireMultiple("the width of all heads", values.width, weight.size);
    RmsNorm({.width = weight.size}, weight, epsilon, {.width = weight.size});
  }

  void Rotate(const Rotation& rotation, Activation values) override {
    survey_.RequireMultiple("the width of all heads", values.width, rotation.head_dim);
    survey_.RequireMultiple("the rotary width", rotation.rope.rotary_dim, 2 * kChunkValues);
    CheckColumns({.width = rotation.head_dim}, rotation.first_column, rotation.rope.rotary_dim);
  }

  void StoreState(int group, Activation in) override {
    survey_.RequireMultiple("the width of a hidden state", in.width, kChunkValues);
    if (const CacheGroup* cache = survey_.UseGroup(group)) {
      survey_.RequireEqual("the size of a block of hidden states in bytes",
                           static_cast<int64_t>(cache->bytes_per_block),
                           int64_t{cache->tokens_per_block} * in.width * SizeOf(DType::kBf16));
    }
  }
  void ReadPreviousState(int group, Activation out) override { StoreState(group, out); }

  void Attention(const AttentionLayer& layer, Activation qkv, Activation out) override {
    AttentionOps::SurveyAttention(layer, qkv, out, survey_);
  }
  void StoreKv(const AttentionLayer& layer, Activation qkv) override {
    AttentionOps::SurveyStoreKv(layer, qkv, survey_);
  }
  void Experts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out) override {
    if (layer.reports_load)
      needs().counted_experts = std::max(needs().counted_experts, layer.routing.experts);
    families_.experts.SurveyExperts(layer, router_in, in, out, survey_);
  }
  void LatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                       Activation out) override {
    families_.latent.SurveyLatentAttention(layer, queries, latent, out, survey_);
  }
  void StoreLatent(const LatentLayer& layer, Activation latent) override {
    families_.latent.SurveyStoreLatent(layer, latent, survey_);
  }
  void StoreRows(const CachedRows& cache, Activation in) override {
    families_.rows.SurveyStoreRows(cache, in, survey_);
  }
  void Pool(const Pooling& pooling, Activation out) override {
    families_.rows.SurveyPool(pooling, out, survey_);
  }
  void AttendToRows(const RowAttention& attention, Activation queries) override {
    families_.rows.SurveyAttendToRows(attention, queries, survey_);
  }
  void SelectRows(const Index& index, Activation queries, Activation head_weights,
                  Activation selection) override {
    families_.index.SurveySelectRows(index, queries, head_weights, selection, survey_);
  }
  void GroupedLinear(Activation in, const Matrix& weight, int groups, Activation out) override {
    families_.index.SurveyGroupedLinear(in, weight, groups, out, survey_);
  }
  void GatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                     Activation out) override {
    families_.streams.SurveyGatherStreams(mixer, mixes, streams, out, survey_);
  }
  void ScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                      Activation streams) override {
    families_.streams.SurveyScatterStreams(mixer, mixes, update, streams, survey_);
  }

 private:
  ModelNeeds& needs() { return survey_.needs(); }
  int held_tokens() const { return survey_.options().shard.Of(survey_.options().vocab_size).count; }

  void CheckColumns(Activation whole, int first, int count) {
    for (const int columns : {whole.width, first, count})
      survey_.RequireMultiple("a count of columns", columns, kChunkValues);
    if (first + count > whole.width)
      survey_.Reject("a row of ", whole.width, " values has no column ", first + count - 1);
  }

  void NeedLogits(int64_t per_row) {
    survey_.NeedScratch(PaddedRows(survey_.options().limits.max_samples) * per_row * SizeOf(DType::kF32));
  }

  void UseHead(Activation in, const Matrix& head) {
    if (head.format != MatrixFormat::kBf16) survey_.Lack("a quantised head");
    survey_.RequireWidth("the head's input", in, head.columns);
    needs()
        .heads[{.inputs = head.columns, .outputs = RoundUp(head.rows, kChunkValues), .out_is_fp32 = true}] =
        head;
  }

  Families& families_;
  Survey& survey_;
  ProductUse* last_use_ = nullptr;
};

}  // namespace

void SurveyPass(const ForwardPass& pass, Families& families, Survey& survey) {
  Surveyor surveyor(families, survey);
  pass(surveyor);
}

}  // namespace baton::cuda

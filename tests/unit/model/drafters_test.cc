// Drafting models, against what tests/reference/drafters.py recorded from PyTorch.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "engine/draft/draft_model.h"
#include "engine/model/json_field.h"
#include "engine/model/sharding.h"
#include "engine/runtime/device.h"
#include "tests/support/backend/devices.h"
#include "tests/support/backend/rank_threads.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int kBlockSize = 16;
constexpr int kLength = 100;

fs::path RecordedDrafter(std::string_view name) { return RecordedCase("..") / "drafters" / name; }

// One rank of a target and its drafter.
struct Pair {
  std::string_view device = "cpu";

  absl::Status Start(const fs::path& target_folder, const fs::path& folder, bool is_mtp, Shard shard = {},
                     RankExchange* exchange = nullptr) {
    ABSL_ASSIGN_OR_RETURN(ModelConfig config, LoadModelConfig(target_folder));
    ABSL_ASSIGN_OR_RETURN(config, ShardConfig(config, shard, /*expert_parallel=*/false));
    ABSL_ASSIGN_OR_RETURN(drafter, (is_mtp ? CreateMtp : CreateEagle3)(config, folder));
    ABSL_ASSIGN_OR_RETURN(backend, CreateBackend(device, {.limits = {kLength, 1, 1, 1, kLength},
                                                          .vocab_size = config.vocab_size,
                                                          .head_dim = 128,
                                                          .shard = shard,
                                                          .exchange = exchange}));
    ABSL_ASSIGN_OR_RETURN(const Checkpoint target_weights, Checkpoint::Open(target_folder));
    ABSL_ASSIGN_OR_RETURN(target, LoadModel(config, &target_weights, kLength, *backend));
    ABSL_ASSIGN_OR_RETURN(const Checkpoint weights, Checkpoint::Open(folder));
    ABSL_RETURN_IF_ERROR(drafter->Load(&weights, kLength, *backend));

    layout = MakeKvLayout(config, kBlockSize);
    std::ranges::copy(MakeKvLayout(drafter->config(), kBlockSize).groups, std::back_inserter(layout.groups));
    layout = layout.SizedForTokens(3 * kLength, 0);
    backend->SetGuessingPass([this](Ops& ops) { drafter->Guess(ops, *target); });
    ABSL_RETURN_IF_ERROR(backend->Start(layout, [this](Ops& ops) { drafter->Follow(ops, *target); }));
    if (!backend->Info().pool_is_on_gpu) std::ranges::fill(backend->Pool(), std::byte{0xff});  // NaNs.
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> Guess(const JsonField& reference) const {
    std::vector<TokenId> tokens;
    for (const JsonField& token : reference["tokens"].Items()) tokens.push_back(token.Int(0, 1 << 20));
    PlanBuilder builder(layout);
    const int sequence = builder.NewSequence();
    std::vector<float> logits;
    int computed = 0;
    for (const JsonField& field : reference["anchors"].Items()) {
      const int anchor = field.Int(1, kLength);
      builder.AddSpan(sequence, std::span(tokens).subspan(computed, anchor - computed), SpanKind::kPrompt,
                      LogitsFor::kLastRow);
      computed = anchor;
      ABSL_RETURN_IF_ERROR(RunStep(*backend, builder.TakePlan()).status());

      const int branch = builder.CopySequence(sequence);
      for (const TokenId& token : std::span(tokens).subspan(anchor, reference["depth"].Int(1, kLength))) {
        builder.AddSpan(branch, {&token, 1}, SpanKind::kGenerated, LogitsFor::kLastRow);
        StepPlan plan = builder.TakePlan();
        plan.is_guessing = true;
        ABSL_RETURN_IF_ERROR(RunStep(*backend, std::move(plan)).status());
        ABSL_ASSIGN_OR_RETURN(const std::vector<float> row, backend->ReadLogits());
        logits.insert(logits.end(), row.begin(), row.end());
      }
      builder.FreeSequence(branch);
    }
    return logits;
  }

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> target;
  std::unique_ptr<DraftModel> drafter;
  KvLayout layout;
};

// `folder` is the recorded one, or a changed copy of it.
absl::StatusOr<ErrorRatios> MeasureDrafter(std::string_view name, const fs::path& folder, int ranks,
                                           std::string_view device = "cpu") {
  std::vector<std::vector<float>> logits(ranks);
  ABSL_RETURN_IF_ERROR(OnEveryRank(ranks, [&](Shard shard, RankExchange* exchange) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const JsonField reference, JsonField::Read(folder / "reference.json"));
    Pair pair{device};
    ABSL_RETURN_IF_ERROR(pair.Start(RecordedDrafter(name) / reference["target"].String(), folder,
                                    reference["method"].String() == "mtp", shard, exchange));
    ABSL_ASSIGN_OR_RETURN(logits[shard.rank], pair.Guess(reference));
    return absl::OkStatus();
  }));
  return CompareLogits(logits.front(), folder);
}

using DrafterLogitsTest = DeviceTest;
INSTANTIATE_TEST_SUITE_P(Devices, DrafterLogitsTest, EveryDevice(), DeviceTest::Name);

TEST_P(DrafterLogitsTest, MatchPyTorchAtEachDepth) {
  for (const std::string_view name : {"eagle3_specforge", "eagle3_speculators", "mtp", "mtp_v4"}) {
    for (const int ranks : {1, 2}) {
      if (ranks > 1 && GetParam() == "cuda") continue;  // Those need a process each.
      SCOPED_TRACE(absl::StrCat(name, " on ", ranks));
      ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios,
                           MeasureDrafter(name, RecordedDrafter(name), ranks, GetParam()));
      std::cout << absl::StreamFormat("%s on %d: largest error %.2f and RMS error %.2f times PyTorch's\n",
                                      name, ranks, ratios.max, ratios.rms);
      EXPECT_LE(ratios.max, kMaxErrorRatio);
      EXPECT_LE(ratios.rms, kMaxErrorRatio);
    }
  }
}

TEST(DraftersTest, TheComparisonCatchesAWrongLayerOrNorm) {
  for (const char* change :
       {R"("eagle_aux_hidden_state_layer_ids": [0, 1, 3])", R"("norm_before_residual": false)"}) {
    const ScratchFolder folder(RecordedDrafter("eagle3_speculators"));
    folder.Override("config.json", change);
    EXPECT_GT(MeasureDrafter("eagle3_speculators", folder.path(), 1).value().max, 5 * kMaxErrorRatio)
        << change;
  }
}

TEST(DraftersTest, AnEagle3ForAnotherModelOrOfAnotherKindIsRefused) {
  for (const auto& [change, message] : {
           std::pair(R"("vocab_size": 100)", "its vocab_size is 100 but the served model's is 96"),
           {R"("hidden_size": 128)", "hidden_size is 128, but the served model's hidden_size is 64"},
           {R"("draft_vocab_size": 97)", "draft_vocab_size is 97"},
           {R"("draft_vocab_size": 64)", "lm_head.weight"},
           {R"("num_hidden_layers": 2)", "an EAGLE-3 drafter has one layer"},
           {R"("eagle_aux_hidden_state_layer_ids": [2, 16, 29])", "is 16"},
           {R"("fc_norm": true)", "fc_norm is true"},
       }) {
    const ScratchFolder folder(RecordedDrafter("eagle3_specforge"));
    folder.Override("config.json", change);
    EXPECT_THAT(Pair().Start(RecordedCase("qwen2_yarn_mixed_windows"), folder.path(), false),
                FailsWith(message));
  }
}

TEST(DraftersTest, MtpIsRefusedForAModelWithoutTheLayer) {
  for (const auto& [name, message] : {std::pair("mixtral", "MixtralForCausalLM has no such layer"),
                                      {"deepseek_v3", "model.layers.2.enorm.weight"}}) {
    EXPECT_THAT(Pair().Start(RecordedCase(name), RecordedCase(name), true), FailsWith(message));
  }
}

}  // namespace
}  // namespace baton

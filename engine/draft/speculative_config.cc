#include "engine/draft/speculative_config.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "engine/draft/lookup_drafter.h"
#include "engine/model/json_field.h"

namespace baton {
namespace {

// Always has a guess, for a synthetic acceptance rate to judge.
class BlindDrafter final : public Drafter {
 public:
  std::unique_ptr<Context> Open(const Request& /*request*/, int /*choice*/) override {
    return std::make_unique<Blind>();
  }

 private:
  struct Blind final : Context {
    std::vector<Guess> Propose(std::span<const TokenId> tokens, int count) override {
      std::vector<Guess> guesses(count);
      for (int i = 0; i < count; ++i) guesses[i].token = tokens[i % tokens.size()];
      return guesses;
    }
    void Finish(std::span<const TokenId> /*tokens*/) override {}
  };
};

void RejectOtherKeys(const JsonField& json, std::string_view method,
                     std::initializer_list<std::string_view> own) {
  for (const JsonField& field : json.Members()) {
    const std::string& key = field.key();
    if (!field.is_set() || key == "method" || key == "num_speculative_tokens" ||
        std::ranges::count(own, key) > 0)
      continue;
    field.Reject(absl::StrCat("the ", method, " method has no such setting"));
  }
}

void ReadNgram(const JsonField& json, Speculator::Options& options) {
  RejectOtherKeys(json, "ngram", {"adaptive", "model", "prompt_lookup_min", "prompt_lookup_max"});
  if (const std::string model = json["model"].String("ngram"); model != "ngram" && model != "[ngram]")
    json["model"].Reject("the ngram method has no model");
  // As in vLLM, either stands for the other.
  const int longest = json["prompt_lookup_max"].Or(json["prompt_lookup_min"]).Int(1, kMaxSupport, 5);
  options.drafter = MakeLookupDrafter({json["prompt_lookup_min"].Int(1, longest, longest), longest});
  options.max_tokens = json["num_speculative_tokens"].Int(1, kMaxDraftTokens);
}

void ReadSuffix(const JsonField& json, Speculator::Options& options) {
  // The last two limit vLLM's drafts by a guess at their chance, which is measured here.
  RejectOtherKeys(json, "suffix",
                  {"adaptive", "suffix_decoding_max_tree_depth", "suffix_decoding_max_cached_requests",
                   "suffix_decoding_max_spec_factor", "suffix_decoding_min_token_prob"});
  const int depth = json["suffix_decoding_max_tree_depth"].Int(1, kMaxSupport, 24);
  options.drafter =
      MakeLookupDrafter({1, depth, json["suffix_decoding_max_cached_requests"].Int(0, 1 << 30, 10'000)});
  options.max_tokens = json["num_speculative_tokens"].Int(1, kMaxDraftTokens, depth);
}

void ReadSynthetic(const JsonField& json, Speculator::Options& options) {
  RejectOtherKeys(json, "synthetic", {"acceptance_rate", "overlap"});
  options = {.drafter = std::make_shared<BlindDrafter>(),
             .max_tokens = json["num_speculative_tokens"].Int(1, kMaxDraftTokens),
             .adapts = false,
             .synthetic_acceptance = json["acceptance_rate"].Number(0, 1),
             .may_wait = !json["overlap"].Bool(true)};
}

// A drafting model is divided among the ranks as the target is, and has the target's length limit.
void ReadModel(const JsonField& json, std::string_view method, SpeculativeConfig& config) {
  RejectOtherKeys(json, method,
                  {"adaptive", "model", "revision", "draft_tensor_parallel_size", "max_model_len"});
  config.create_model = method == "eagle3" ? CreateEagle3 : CreateSmallModel;
  config.model = json["model"].String();
  if (config.model.empty()) json["model"].Reject("must name a model or a folder");
  config.revision = json["revision"].String("main");
  config.options.max_tokens = json["num_speculative_tokens"].Int(1, kMaxDraftTokens);
}

void ReadMtp(const JsonField& json, SpeculativeConfig& config) {
  RejectOtherKeys(json, "mtp", {"adaptive"});
  config.create_model = CreateMtp;
  config.options.max_tokens = json["num_speculative_tokens"].Int(1, kMaxDraftTokens, 1);
}

// As in vLLM, a model's name may stand for the method.
std::string MethodOf(const JsonField& json) {
  std::string name = json["method"].Or(json["model"]).String();
  if (name == "[ngram]") return "ngram";
  if (name == "deepseek_mtp") return "mtp";
  if (json["method"].is_set() || name == "ngram") return name;
  return absl::StrContains(absl::AsciiStrToLower(name), "eagle3") ? "eagle3" : "draft_model";
}

}  // namespace

absl::StatusOr<SpeculativeConfig> ReadSpeculativeConfig(std::string_view text) {
  SpeculativeConfig config;
  if (text.empty()) return config;
  ABSL_ASSIGN_OR_RETURN(const JsonField json, JsonField::Parse(text, "--speculative-config"));
  config.options.adapts = json["adaptive"].Bool(true);
  const std::string method = MethodOf(json);
  if (method == "ngram") {
    ReadNgram(json, config.options);
  } else if (method == "suffix") {
    ReadSuffix(json, config.options);
  } else if (method == "draft_model" || method == "eagle3") {
    ReadModel(json, method, config);
  } else if (method == "mtp") {
    ReadMtp(json, config);
  } else if (method == "synthetic") {
    ReadSynthetic(json, config.options);
  } else {
    json["method"].Reject("the methods are ngram, suffix, draft_model, eagle3 and mtp",
                          absl::StatusCode::kUnimplemented);
  }
  ABSL_RETURN_IF_ERROR(json.status());
  return config;
}

}  // namespace baton

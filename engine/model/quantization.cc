#include "engine/model/quantization.h"

#include <fnmatch.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "engine/backend/backend.h"
#include "engine/model/json_field.h"
#include "engine/model/module_pattern.h"

namespace baton {
namespace {

using Rules = std::vector<Quantization::Rule>;
using Matcher = decltype(Quantization::Rule::matches);

constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;
constexpr std::string_view kOnlyFp8 =
    "the only supported quantisation is FP8 E4M3; use this model in that or unquantised";

bool AnyModule(const std::string& /*module*/) { return true; }

// compressed-tensors names modules by their class, by "re:" and a pattern, or in full.
Matcher ReadTarget(const JsonField& field) {
  const std::string name = field.String();
  if (name == "Linear") return AnyModule;
  if (name.starts_with("re:")) return ReadPattern(field, std::string_view(name).substr(3));
  return [name](const std::string& module) { return module == name; };
}

// The others name them by any run of their dotted parts, with wildcards.
void IgnoreModules(const JsonField& list, Rules& rules) {
  for (const JsonField& field : list.Items()) {
    const std::string pattern = absl::StrCat("*.", field.String(), ".*");
    rules.push_back({[pattern](const std::string& module) {
      return fnmatch(pattern.c_str(), absl::StrCat(".", module, ".").c_str(), 0) == 0;
    }});
  }
}

void ExpectBlockSize(const JsonField& field) {
  const std::vector<JsonField> sides = field.Items();
  const auto is_supported = [](const JsonField& side) { return side.Int(1, 1 << 30) == kFp8Block; };
  if (sides.size() != 2 || !std::ranges::all_of(sides, is_supported)) {
    field.Reject(absl::StrCat("the only supported blocks are ", kFp8Block, " x ", kFp8Block), kUnsupported);
  }
}

// AutoFP8, DeepSeek and transformers.
Rules ReadFp8(const JsonField& section) {
  const std::string format = section["fmt"].String("e4m3");
  if (format != "e4m3" && format != "float8_e4m3fn") section["fmt"].Reject(kOnlyFp8, kUnsupported);
  const JsonField block = section["weight_block_size"];
  if (block.is_set()) ExpectBlockSize(block);

  Rules rules;
  IgnoreModules(section["ignored_layers"], rules);
  IgnoreModules(section["modules_to_not_convert"], rules);
  rules.push_back({AnyModule, block.is_set() ? WeightScales::kBlock : WeightScales::kTensor});
  return rules;
}

// A compressed-tensors scheme, if it is set.
void ExpectFp8(const JsonField& scheme) {
  if (!scheme.is_set()) return;
  if (scheme["type"].String("int") != "float") scheme["type"].Reject(kOnlyFp8, kUnsupported);
  if (scheme["num_bits"].Int(1, 64, 8) != 8) scheme["num_bits"].Reject(kOnlyFp8, kUnsupported);
  if (!scheme["symmetric"].Bool(true))
    scheme["symmetric"].Reject("zero points are not supported", kUnsupported);
}

WeightScales ReadStrategy(const JsonField& weights) {
  if (!weights.is_set()) return WeightScales::kNone;
  const std::string strategy = weights["strategy"].String("tensor");
  if (strategy == "tensor") return WeightScales::kTensor;
  if (strategy == "channel") return WeightScales::kChannel;
  if (strategy != "block")
    weights["strategy"].Reject("only tensor, channel and block are supported", kUnsupported);
  ExpectBlockSize(weights["block_structure"]);
  return WeightScales::kBlock;
}

Rules ReadCompressedTensors(const JsonField& section) {
  if (!section["transform_config"].Members().empty()) {
    section["transform_config"].Reject("transformed weights are not supported", kUnsupported);
  }
  const JsonField sparsity = section["sparsity_config"]["format"];
  if (sparsity.String("dense") != "dense") sparsity.Reject("only dense weights are supported", kUnsupported);
  ExpectFp8(section["kv_cache_scheme"]);

  Rules by_name;
  Rules by_class;
  for (const JsonField& group : section["config_groups"].Members()) {
    ExpectFp8(group["weights"]);
    ExpectFp8(group["input_activations"]);
    const WeightScales scales = ReadStrategy(group["weights"]);
    for (const JsonField& target : group["targets"].Items()) {
      if (scales == WeightScales::kNone) continue;
      (target.String() == "Linear" ? by_class : by_name).push_back({ReadTarget(target), scales});
    }
  }
  Rules rules;
  if (by_name.empty() && by_class.empty()) return rules;
  for (const JsonField& field : section["ignore"].Items()) rules.push_back({ReadTarget(field)});
  rules.insert(rules.end(), by_name.begin(), by_name.end());
  rules.insert(rules.end(), by_class.begin(), by_class.end());
  return rules;
}

Rules ReadModelOpt(const JsonField& section) {
  const JsonField cache = section["kv_cache_quant_algo"];
  const JsonField field = section["quant_algo"];
  const std::string algorithm = absl::AsciiStrToUpper(field.String(""));
  Rules rules;
  if (field.is_set()) IgnoreModules(section["exclude_modules"].Or(section["ignore"]), rules);
  if (algorithm == "FP8") {
    rules.push_back({AnyModule, WeightScales::kTensor});
  } else if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
    rules.push_back({AnyModule, WeightScales::kChannel});
  } else if (algorithm == "FP8_PB_WO") {
    rules.push_back({AnyModule, WeightScales::kBlock});
  } else if (field.is_set()) {
    field.Reject(kOnlyFp8, kUnsupported);
  }
  if (absl::AsciiStrToUpper(cache.String("FP8")) != "FP8") cache.Reject(kOnlyFp8, kUnsupported);
  return rules;
}

Rules ReadSection(const JsonField& section) {
  const JsonField field = section["quant_method"];
  const std::string method = absl::AsciiStrToLower(field.String(""));
  if (method == "fp8") return ReadFp8(section);
  if (method == "compressed-tensors") return ReadCompressedTensors(section);
  if (method == "modelopt" || (method.empty() && section["quant_algo"].is_set())) {
    return ReadModelOpt(section["quantization"].Or(section));
  }
  field.Or(section).Reject(
      "the supported methods are fp8, compressed-tensors and modelopt; use this model in FP8 or unquantised",
      kUnsupported);
  return {};
}

}  // namespace

WeightScales Quantization::ScalesOf(const std::string& module) const {
  const auto rule = std::ranges::find_if(rules, [&](const Rule& one) { return one.matches(module); });
  return rule == rules.end() ? WeightScales::kNone : rule->scales;
}

absl::StatusOr<Quantization> ReadQuantization(const std::filesystem::path& folder, const JsonField& config) {
  Quantization quantization;
  const JsonField section =
      config["quantization_config"].Or(config["compression_config"]).Or(config["quantization"]);
  if (!section.Members().empty()) quantization.rules = ReadSection(section);
  ABSL_RETURN_IF_ERROR(config.status());
  if (!quantization.rules.empty()) return quantization;

  const absl::StatusOr<JsonField> file = JsonField::Read(folder / "hf_quant_config.json");
  if (absl::IsNotFound(file.status())) return quantization;
  ABSL_RETURN_IF_ERROR(file.status());
  quantization.rules = ReadModelOpt((*file)["quantization"].Or(*file));
  ABSL_RETURN_IF_ERROR(file->status());
  return quantization;
}

}  // namespace baton

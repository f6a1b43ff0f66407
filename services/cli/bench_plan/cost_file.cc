#include "services/cli/bench_plan/cost_file.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>
#include <type_traits>

#include "base/status.h"

namespace baton::planning {
namespace {

// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 1;
constexpr const char* kVersionKey = "costs_format_version";

// The bounds catch a wrong unit, and keep a simulation from running for ever.
constexpr double kMostSeconds = 10;
constexpr int kMostTokens = 1 << 30;

// One list of each section's numbers serves both reading and writing.
void VisitNumbers(auto& costs, const auto& visit) {
  visit("worker", "block_size", costs.worker.block_size, 16, 4096);
  visit("worker", "kv_cache_tokens", costs.worker.kv_cache_tokens, 2, kMostTokens);
  visit("worker", "max_model_len", costs.worker.max_model_len, 2, kMostTokens);
  visit("worker", "max_num_seqs", costs.worker.max_num_seqs, 1, 1 << 16);
  visit("worker", "max_num_batched_tokens", costs.worker.max_num_batched_tokens, 1, 1 << 20);
  visit("step", "fixed_seconds", costs.step.fixed_seconds, 0, kMostSeconds);
  visit("step", "knee_rows", costs.step.knee_rows, 0, 1 << 20);
  visit("step", "row_seconds", costs.step.row_seconds, 0, 1);
  visit("step", "sample_seconds", costs.step.sample_seconds, 0, kMostSeconds);
  visit("step", "prompt_read_seconds", costs.step.prompt_read_seconds, 0, 1e-3);
  visit("step", "decode_read_seconds", costs.step.decode_read_seconds, 0, 1e-2);
  visit("request", "fixed_seconds", costs.request_seconds, 0, kMostSeconds);
  if (!costs.transfer) return;
  visit("transfer", "latency_seconds", costs.transfer->latency_seconds, 0, kMostSeconds);
  visit("transfer", "token_seconds", costs.transfer->token_seconds, 0, 1);
}

// Null if there is none.
const Json& Member(const Json& object, const char* key) {
  static const Json* const none = new Json();
  return object.contains(key) ? object[key] : *none;
}

absl::Status Refuse(std::string_view field, const Json& value, std::string_view rule) {
  const std::string text = value.is_null() ? "missing" : value.dump(-1, ' ', /*ensure_ascii=*/true);
  return InvalidArgument(field, " is ", text.substr(0, 60), " but must be ", rule);
}

template <typename T>
absl::Status ReadNumber(std::string_view field, const Json& value, double least, double most, T& target) {
  constexpr bool kWhole = std::is_integral_v<T>;
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number >= least && number <= most && (!kWhole || number == std::floor(number))) {
    target = static_cast<T>(number);
    return absl::OkStatus();
  }
  return Refuse(field, value,
                absl::StrCat(kWhole ? "a whole number" : "a number", " from ", static_cast<T>(least), " to ",
                             static_cast<T>(most)));
}

}  // namespace

Json CostsToJson(const Costs& costs) {
  Json json = {{kVersionKey, kFormatVersion},
               {"origin", costs.fitted ? "fitted" : "derived"},
               {"description", costs.description}};
  VisitNumbers(costs, [&](const char* section, const char* key, auto value, double, double) {
    json[section][key] = value;
  });
  json["worker"]["reuses_answers"] = costs.worker.reuses_answers;
  if (!costs.transfer) json["transfer"] = nullptr;
  return json;
}

std::string CostFileText(const Costs& costs) {
  return CostsToJson(costs).dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Costs> CostsFromJson(const Json& json) {
  if (const Json& version = Member(json, kVersionKey); version != kFormatVersion) {
    return Refuse(kVersionKey, version,
                  absl::StrCat(kFormatVersion, "; make a cost file with --url and --save-costs"));
  }
  const Json& origin = Member(json, "origin");
  if (origin != "fitted" && origin != "derived") return Refuse("origin", origin, R"("fitted" or "derived")");
  Costs costs{.fitted = origin == "fitted"};

  const Json& description = Member(json, "description");
  if (description.is_string()) {
    costs.description = description;
  } else if (!description.is_null()) {
    return Refuse("description", description, "a string");
  }
  const Json& reuses = Member(Member(json, "worker"), "reuses_answers");
  if (!reuses.is_boolean() && !reuses.is_null())
    return Refuse("worker.reuses_answers", reuses, "true or false");
  costs.worker.reuses_answers = reuses == true;

  if (!Member(json, "transfer").is_null()) costs.transfer.emplace();
  absl::Status status;
  VisitNumbers(costs, [&](const char* section, const char* key, auto& target, double least, double most) {
    const Json& value = Member(Member(json, section), key);
    status.Update(ReadNumber(absl::StrCat(section, ".", key), value, least, most, target));
  });
  ABSL_RETURN_IF_ERROR(status);
  return costs;
}

absl::StatusOr<Costs> ReadCostFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path));
  absl::StatusOr<Costs> costs = CostsFromJson(json);
  ABSL_RETURN_IF_ERROR(WithContext(costs.status(), path.string()));
  return costs;
}

}  // namespace baton::planning

#include "services/router/generation/output_plan.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include "base/sha256.h"
#include "base/status.h"
#include "services/router/generation/output_constraint.h"

namespace baton::router {
namespace {

// More than any template's generation prompt.
constexpr size_t kPromptTailTokens = 64;

ReasoningStart StartOf(const Conversation& conversation, std::span<const TokenId> prompt,
                       const ServedModel& model, const Tokenizer& tokenizer) {
  const bool continues = conversation.continues_final_message();
  if (!continues) prompt = prompt.last(std::min(prompt.size(), kPromptTailTokens));
  return ReasoningStartAfter(model.output_format, tokenizer.Decode(prompt, /*skip_special_tokens=*/false),
                             continues);
}

// A later turn has a longer prompt, so no id comes twice in a conversation.
std::string CallIdKey(const Request& request) {
  const uint64_t seed = request.sampling.temperature == 0 ? 0 : request.sampling.seed;
  return Sha256().AddValues<TokenId>(request.prompt).AddValues<uint64_t>({&seed, 1}).FinishHex();
}

absl::Status PlanChat(const GenerationRequest& request, const Conversation& conversation,
                      const ServedModel& model, std::optional<Constraint>& constraint, GenerationPlan& plan) {
  ABSL_ASSIGN_OR_RETURN(const Tokenizer* tokenizer, model.RequireTokenizer("chat"));
  OutputParserOptions options{.format = model.output_format};
  if (const std::optional<ToolUse>& use = request.tool_use) {
    ABSL_ASSIGN_OR_RETURN(std::optional<Constraint> forced, use->ForcedCall());
    // Structured output leaves the model no way to write a call of its own accord.
    options.tool_choice = constraint && !forced ? ToolChoice::kNone : use->choice;
    options.tools = use->tools;
    options.function_name = use->function_name;
    options.parallel_calls = use->parallel_calls;
    if (forced) constraint = std::move(forced);
  }
  if (options.tool_choice == ToolChoice::kAuto && options.format.tools == ToolFormat::kNone) {
    return InvalidArgument(
        "tools is set but the format of ", model.root, "'s tool calls is not known; set tool_choice to ",
        R"("required", "none" or a function, or restart the router with --tool-call-parser)");
  }
  if (options.tool_choice != ToolChoice::kAuto && !options.format.is_harmony())
    options.format.tools = ToolFormat::kNone;
  if (options.tool_choice == ToolChoice::kNone && options.format == OutputFormat()) return absl::OkStatus();

  const Request& planned = plan.requests.front();
  options.reasoning_start = StartOf(conversation, planned.prompt, model, *tokenizer);
  if (constraint) {
    ABSL_RETURN_IF_ERROR(AllowReasoning(options.format, options.reasoning_start, *tokenizer, *constraint));
  }
  for (const std::string_view marker : MarkerTokens(options.format)) {
    if (const std::optional<TokenId> token = tokenizer->FindToken(marker))
      plan.text.kept_special_tokens.push_back(*token);
  }
  options.format = model.output_format;  // It also decides the form of ids.
  const bool may_call = options.tool_choice != ToolChoice::kNone;
  plan.parsing = {std::move(options), request.include_reasoning, may_call ? CallIdKey(planned) : ""};
  return absl::OkStatus();
}

}  // namespace

absl::Status PlanOutput(const GenerationRequest& request, const ServedModel& model, GenerationPlan& plan) {
  std::optional<Constraint> constraint = request.constraint;
  if (const auto* conversation = std::get_if<Conversation>(&request.prompts.front())) {
    ABSL_RETURN_IF_ERROR(PlanChat(request, *conversation, model, constraint, plan));
  }
  if (!constraint) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(model.RequireTokenizer("structured output").status());
  if (request.ignore_eos) {
    return InvalidArgument("ignore_eos cannot be combined with structured output or a forced tool call");
  }
  const auto shared = std::make_shared<const Constraint>(*std::move(constraint));
  for (Request& planned : plan.requests) planned.constraint = shared;
  return absl::OkStatus();
}

}  // namespace baton::router

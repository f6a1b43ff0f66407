#include "services/router/openai/requests.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/status_testing.h"

namespace baton::router {
namespace {

using Tokens = std::vector<TokenId>;
using Cases = std::vector<std::pair<std::string_view, std::string_view>>;

// `fields` come last, so they replace the prompt if they name it.
absl::StatusOr<OpenAiRequest> Completion(std::string_view fields) {
  return ParseOpenAiRequest(Route::kCompletions, absl::StrCat(R"({"prompt": "a", )", fields, "}"));
}

absl::StatusOr<OpenAiRequest> Chat(std::string_view fields) {
  return ParseOpenAiRequest(
      Route::kChat, absl::StrCat(R"({"messages": [{"role": "user", "content": "a"}], )", fields, "}"));
}

TEST(RequestsTest, APromptIsTextOrIdsOrAListOfEither) {
  ASSERT_OK_AND_ASSIGN(const auto ids, Completion(R"("prompt": [1, 2])"));
  ASSERT_EQ(ids.generation.prompts.size(), 1);
  EXPECT_EQ(std::get<Tokens>(ids.generation.prompts[0]), (Tokens{1, 2}));

  ASSERT_OK_AND_ASSIGN(const auto list, Completion(R"("prompt": ["x", [3]])"));
  ASSERT_EQ(list.generation.prompts.size(), 2);
  EXPECT_EQ(std::get<std::string>(list.generation.prompts[0]), "x");
  EXPECT_EQ(std::get<Tokens>(list.generation.prompts[1]), Tokens{3});
}

TEST(RequestsTest, NullUnknownAndIdleFieldsChangeNothing) {
  ASSERT_OK_AND_ASSIGN(const auto request, Completion(R"(
      "temperature": null, "stop": null, "n": null, "stream_options": null, "user": "u", "made_up": [1],
      "suffix": "", "best_of": 1, "tools": [], "tool_choice": "auto", "use_beam_search": false,
      "response_format": {"type": "text"}, "modalities": ["text"], "structured_outputs": null)"));
  EXPECT_FALSE(request.generation.temperature.has_value());
  EXPECT_EQ(request.generation.n, 1);
}

TEST(RequestsTest, ReadsNumbersAsClientsWriteThem) {
  ASSERT_OK_AND_ASSIGN(const auto request, Completion(R"(
      "max_tokens": 8.0, "temperature": 1, "seed": 18446744073709551614, "logit_bias": {"5": -1.5})"));
  EXPECT_EQ(request.generation.max_tokens, 8);
  EXPECT_EQ(request.generation.temperature, 1.0F);
  EXPECT_EQ(request.generation.seed, 18446744073709551614ULL);
  EXPECT_EQ(request.generation.logit_bias.at(5), -1.5F);
}

TEST(RequestsTest, AnEchoWithLogprobsAsksForThePrompts) {
  ASSERT_OK_AND_ASSIGN(const auto request,
                       Completion(R"("echo": true, "logprobs": 3, "prompt_logprobs": 1)"));
  EXPECT_EQ(request.generation.prompt_logprobs, 3);
  EXPECT_EQ(request.format.prompt_logprobs, 1);
}

TEST(RequestsTest, ChatHasItsOwnNamesForLimitsAndLogprobs) {
  ASSERT_OK_AND_ASSIGN(
      const auto request,
      Chat(R"("max_tokens": 9, "max_completion_tokens": 4, "logprobs": true, "top_logprobs": 2)"));
  EXPECT_EQ(request.generation.max_tokens, 4);
  EXPECT_FALSE(request.generation.default_max_tokens.has_value());
  EXPECT_EQ(request.generation.logprobs, 2);
}

TEST(RequestsTest, CompletionErrorsNameTheField) {
  for (const auto& [fields, message] : Cases{
           {R"("prompt": null)", "prompt is missing"},
           {R"("prompt": 5)", "prompt is 5 but must be"},
           {R"("prompt": [1, "a"])", "prompt[1] is a string"},
           {R"("prompt": [[1], [2.5]])", "prompt[1][0] is 2.5"},
           {R"("max_tokens": 4294967297)", "max_tokens is 4294967297"},
           {R"("temperature": "hot")", "temperature is a string but must be a number"},
           {R"("top_p": 1e300)", "top_p is 1e+300"},
           {R"("stream": 1)", "stream is 1 but must be true or false"},
           {R"("stop": ["a", 1])", "stop[1] is 1"},
           {R"("logprobs": 21)", "logprobs is 21 but must be from 0 to 20"},
           {R"("logit_bias": {"the": 1})", "logit_bias has the key 'the'"},
           {R"("stream_options": {"include_usage": "yes"})", "stream_options.include_usage is a string"},
           {R"("suffix": "x")", "suffix is not supported"},
           {R"("best_of": 3)", "best_of"},
           {R"("response_format": {"type": "json_schema"})", "response_format.json_schema is missing"},
           {R"("response_format": "json")", "response_format"},
           {R"("structured_outputs": {"regex": 1})", "structured_outputs.regex"},
           {R"("a": })", "invalid JSON"},
       }) {
    EXPECT_THAT(Completion(fields), FailsWith(message)) << fields;
  }
  EXPECT_THAT(ParseOpenAiRequest(Route::kCompletions, "[1]"), FailsWith("the body is an array"));
}

TEST(RequestsTest, ChatErrorsNameTheField) {
  for (const auto& [fields, message] : Cases{
           {R"("messages": [])", "messages is an empty array"},
           {R"("messages": ["hi"])", "messages[0] is a string"},
           {R"("messages": [{"content": "hi"}])", "messages[0].role is missing"},
           {R"("messages": [{"role": "user"}])", "messages[0].content is missing"},
           {R"("messages": [{"role": "user", "content": 1}])", "messages[0].content is 1"},
           {R"("messages": [{"role": "user", "content": [{"type": "text"}]}])", "content[0].text is missing"},
           {R"("messages": [{"role": "user", "content": [{"type": "image_url"}]}])", "type is 'image_url'"},
           {R"("tools": [{"type": "function"}])", "tools[0].function.name"},
           {R"("tool_choice": "any")", "tool_choice must be"},
           {R"("tool_choice": {"function": {}})", "tool_choice.function.name is missing"},
           {R"("functions": [{"name": "f"}])", "use tools"},
           {R"("top_logprobs": 2)", "top_logprobs needs logprobs"},
           {R"("chat_template_kwargs": [])", "chat_template_kwargs is an empty array"},
           {R"("continue_final_message": true, "add_generation_prompt": true)", "cannot both"},
       }) {
    EXPECT_THAT(Chat(fields), FailsWith(message)) << fields;
  }
  EXPECT_OK(Chat(R"("tools": [{"type": "function"}], "tool_choice": "none")"));
}

TEST(RequestsTest, TokenizeTakesOneInput) {
  EXPECT_OK(ParseTokenizeRequest(R"({"prompt": ""})"));
  EXPECT_OK(ParseTokenizeRequest(R"({"messages": [{"role": "user", "content": "a"}], "tools": [{}]})"));
  EXPECT_THAT(ParseTokenizeRequest("{}"), FailsWith("exactly one of prompt and messages"));
  EXPECT_THAT(ParseDetokenizeRequest("{}"), FailsWith("tokens is missing"));
}

}  // namespace
}  // namespace baton::router

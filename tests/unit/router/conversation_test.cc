#include "services/router/generation/conversation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "base/status.h"
#include "engine/text/jinja/chat_template.h"
#include "tests/support/status_testing.h"

namespace baton::router {
namespace {

// The template's output for one message, which it knows as `m`, or the error's message.
std::string Render(std::string_view body, std::string_view message) {
  const auto render = [&]() -> absl::StatusOr<std::string> {
    const std::string source = absl::StrCat("{% for m in messages %}", body, "{% endfor %}");
    ABSL_ASSIGN_OR_RETURN(const ChatTemplate chat_template, ChatTemplate::Load("tests/unit/router", source));
    ABSL_ASSIGN_OR_RETURN(const Conversation conversation,
                          Conversation::FromJsonText(absl::StrCat(R"({"messages": [)", message, "]}")));
    return conversation.Render(chat_template);
  };
  const absl::StatusOr<std::string> prompt = render();
  return prompt.value_or(std::string(prompt.status().message()));
}

TEST(ConversationTest, ContentTakesTheFormThatTheTemplateExpects) {
  EXPECT_EQ(Render("{{ m.content }}", R"({"role": "user", "content": [{"type": "text", "text": "a"}, "b"]})"),
            "a\nb");
  EXPECT_EQ(Render("{% for part in m.content %}<{{ part.text }}>{% endfor %}",
                   R"({"role": "user", "content": "a"})"),
            "<a>");
}

TEST(ConversationTest, NullMembersAreAbsent) {
  EXPECT_EQ(Render("{{ m.tool_calls is defined }}[{{ m.content }}]",
                   R"({"role": "assistant", "content": null, "tool_calls": null})"),
            "False[]");
}

TEST(ConversationTest, ToolArgumentsAreAValueUnlessTheTemplateNeedsText) {
  constexpr std::string_view kCall =
      R"({"role": "assistant", "tool_calls": [{"function": {"arguments": "{\"x\":1}"}}]})";
  EXPECT_EQ(Render("{{ m.tool_calls[0].function.arguments.x }}", kCall), "1");
  EXPECT_EQ(Render("{{ 'f' + m.tool_calls[0].function.arguments }}", kCall), R"(f{"x":1})");
}

}  // namespace
}  // namespace baton::router

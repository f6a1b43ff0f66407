// What has no counterpart in transformers: statuses, messages and limits. tests/conformance checks the
// output.
#include "engine/text/jinja/chat_template.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/support/status_testing.h"

namespace baton {
namespace {

std::string Repeated(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

class ChatTemplateTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void Write(std::string_view name, std::string_view text) const { std::ofstream(folder_ / name) << text; }

  absl::StatusOr<ChatTemplate> Load(std::optional<std::string_view> text = std::nullopt) const {
    return ChatTemplate::Load(folder_, text);
  }

  absl::StatusOr<std::string> Render(std::optional<std::string_view> text = std::nullopt) const {
    ABSL_ASSIGN_OR_RETURN(const ChatTemplate chat, Load(text));
    return chat.Render({.messages = &messages_});
  }

  // Runs `body` many times, with a namespace `n` whose `x` starts as `start`.
  absl::StatusOr<std::string> RenderLoop(std::string_view start, std::string_view body) const {
    return Render(absl::StrCat("{% set n = namespace(x=", start, ") %}{% for i in range(100000) %}", body,
                               "{% endfor %}"));
  }

  const std::filesystem::path folder_ = absl::StrCat(testing::TempDir(), "/chat_template_", getpid());
  const Json messages_ = *ParseJson(R"([{"role": "user", "content": "hi"}])");
};

TEST_F(ChatTemplateTest, OnlyAMissingTemplateIsNotFound) {
  EXPECT_TRUE(absl::IsNotFound(Load().status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Load("mistyped.jinja").status()));
  Write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_TRUE(absl::IsNotFound(Load().status()));
  Write("tokenizer_config.json", R"({"chat_template": 7})");
  EXPECT_THAT(Load(), FailsWith("chat_template must be a string"));
  Write("tokenizer_config.json", "{");
  EXPECT_THAT(Load(), FailsWith("tokenizer_config.json: invalid JSON"));
}

TEST_F(ChatTemplateTest, EachSourceHidesTheOneBefore) {
  Write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(Render().value_or(""), "processor");
  Write("tokenizer_config.json", R"({"chat_template": "config", "bos_token": "<s>"})");
  EXPECT_EQ(Render().value_or(""), "config");
  Write("chat_template.jinja", "\xEF\xBB\xBFown file\r\n");
  EXPECT_EQ(Render().value_or(""), "own file");
  Write("mine.jinja", "{{ bos_token }}mine");
  EXPECT_EQ(Render((folder_ / "mine.jinja").string()).value_or(""), "<s>mine");
}

TEST_F(ChatTemplateTest, NamesAnUnsupportedConstructAtLoadEvenInADeadBranch) {
  const auto load = [&](std::string_view code) {
    return Load(absl::StrCat("{% if 0 %}\n\n", code, "{% endif %}"));
  };
  EXPECT_THAT(load("{% include 'x' %}"), FailsWith("line 3: unsupported tag 'include'"));
  EXPECT_THAT(load("{{ x | regex }}"), FailsWith("line 3: unsupported filter 'regex'"));
  EXPECT_THAT(load("{{ x | map('slug') }}"), FailsWith("line 3: unsupported filter 'slug'"));
  EXPECT_THAT(load("{{ x is prime }}"), FailsWith("line 3: unsupported test 'prime'"));
  EXPECT_THAT(load("{{ x | selectattr('a', 'search') }}"), FailsWith("line 3: unsupported test 'search'"));
  EXPECT_THAT(load("{{ x.encode() }}"), FailsWith("line 3: unsupported method 'encode'"));
  EXPECT_THAT(load("{{ lipsum() }}"), FailsWith("line 3: unsupported function 'lipsum'"));
  EXPECT_THAT(load("\xFF"), FailsWith("line 3: the text is not UTF-8"));
}

TEST_F(ChatTemplateTest, WhatPublishedTemplatesGuardFailsOnlyWhenReached) {
  EXPECT_EQ(Render("{{ x.strftime('%Y') if x is defined and x.strftime is defined }}.").value_or(""), ".");
  EXPECT_EQ(Render("{{ now() if now is defined }}{{ x | from_json if x is string }}.").value_or(""), ".");
  EXPECT_THAT(Render("{{ '1' | from_json if messages }}"),
              FailsWith("failed at line 1: unsupported filter 'from_json'"));
  EXPECT_THAT(Load("{{ '1' | from_json }}"), FailsWith("line 1: unsupported filter 'from_json'"));
}

TEST_F(ChatTemplateTest, ExplainsFaultsWhileRendering) {
  EXPECT_THAT(Render("{{ raise_exception('roles must alternate') }}"), FailsWith(": roles must alternate"));
  EXPECT_THAT(Render("\n{{ 'a' + messages[0].name }}"),
              FailsWith("line 2: cannot add a string and the undefined 'name'"));
  EXPECT_THAT(Render("{{ messages.append(1) }}"), FailsWith("may not change a list"));
  EXPECT_THAT(Render("{{ 2 ** 63 }}"), FailsWith("does not fit in 64 bits"));
}

TEST_F(ChatTemplateTest, ChecksItsInput) {
  ASSERT_OK_AND_ASSIGN(const ChatTemplate chat, Load("{{ 1 }}"));
  const Json object = *ParseJson(R"({"messages": []})");
  EXPECT_THAT(chat.Render({}), FailsWith("messages must be"));
  EXPECT_THAT(chat.Render({.messages = &messages_, .tools = &object}), FailsWith("tools must be"));
  EXPECT_THAT(chat.Render({.messages = &messages_, .chat_template_kwargs = &object}),
              FailsWith("cannot set 'messages'"));
  EXPECT_THAT(chat.Render({.messages = &messages_, .continue_final_message = true}),
              FailsWith("cannot both"));
}

TEST_F(ChatTemplateTest, BoundsTheSyntaxTree) {
  for (const std::string_view opening : {"(", "[", "not ", "-", "f(", "1 if 1 else "}) {
    EXPECT_THAT(Load("{{ " + Repeated(opening, 5000) + "1 }}"), FailsWith("nested more than")) << opening;
  }
  EXPECT_THAT(Load(Repeated("{% if 1 %}", 5000)), FailsWith("nested more than"));
  EXPECT_THAT(Load("{{ x" + Repeated(".y", 5000) + " }}"), FailsWith("chains more than"));
}

TEST_F(ChatTemplateTest, BoundsTimeMemoryAndDepth) {
  EXPECT_THAT(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), FailsWith("recurses more than"));
  EXPECT_THAT(RenderLoop("0", "{% for j in range(100000) %}{% endfor %}"), FailsWith("steps"));
  EXPECT_THAT(RenderLoop("'a'", "{% set n.x = n.x + n.x %}"), FailsWith("a string would exceed"));
  EXPECT_THAT(RenderLoop("'a' * 1000000", "{{ n.x }}"), FailsWith("a string would exceed"));
  EXPECT_THAT(RenderLoop("[1]", "{% set n.x = n.x + n.x %}"), FailsWith("items"));
  EXPECT_THAT(RenderLoop("1", "{% set n.x = [n.x] %}"), FailsWith("nested more than"));
  EXPECT_THAT(RenderLoop("1", "{% set n.x = [n.x, n.x] %}{{ n.x == n.x }}"), FailsWith("steps"));
  EXPECT_THAT(RenderLoop("'a' * 9000000", "{% set m = namespace(x=n.x ~ i) %}"), FailsWith("of memory"));
  EXPECT_THAT(Render("{{ 'ab' * 2 ** 62 }}"), FailsWith("a string would exceed"));
}

TEST_F(ChatTemplateTest, BoundsEveryKindOfRecursion) {
  for (const std::string_view text : {
           "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
           "{% macro f() %}{% call f() %}{% endcall %}{{ caller() }}{% endmacro %}{{ f() }}",
           "{% macro f() %}{{ caller(caller) }}{% endmacro %}{% call(g) f() %}{{ g(g) }}{% endcall %}",
           "{{ ('{0:' * 2000 ~ '}' * 2000).format(1) }}",
       }) {
    EXPECT_THAT(Render(text), FailsWith("recurses more than")) << text;
  }
}

TEST_F(ChatTemplateTest, BoundsWhatAnArgumentAsksFor) {
  const auto print = [&](std::string_view code) { return Render(absl::StrCat("{{ ", code, " }}")); };
  for (const std::string_view code :
       {"'a' | center(2 ** 62)", "'a'.ljust(2 ** 62)", "'1'.zfill(2 ** 62)", "'\\t'.expandtabs(2 ** 62)",
        "'%*d' % (2 ** 62, 1)", "'{:0{},}'.format(1, 2 ** 62)",
        "('a ' * 99) | wordwrap(1, true, 'b' * 2 ** 20)",
        "(' ab.com' * 99) | urlize(target='b' * 2 ** 20)"}) {
    EXPECT_THAT(print(code), FailsWith("a string would exceed")) << code;
  }
  EXPECT_THAT(print("[1] | batch(2 ** 62, 0)"), FailsWith("items"));
  EXPECT_THAT(print("[1] | slice(2 ** 62)"), FailsWith("items"));
  EXPECT_THAT(print("'%.999999999f' % 1"), FailsWith("at most 1000 digits"));
}

TEST_F(ChatTemplateTest, ALoopDoesNotOutliveItsBlock) {
  EXPECT_THAT(Render("{% set n = namespace() %}{% for m in messages %}{% set n.x = loop %}{% endfor %}"
                     "{{ n.x.index }}"),
              FailsWith("has ended"));
  EXPECT_THAT(Render("{% set n = namespace() %}{% macro f() %}{% set n.x = caller %}{% endmacro %}"
                     "{% call f() %}{% endcall %}{{ n.x() }}"),
              FailsWith("has ended"));
}

TEST_F(ChatTemplateTest, DetectsContentParts) {
  const auto format = [&](std::string_view text) { return Load(text).value().content_format(); };
  EXPECT_EQ(format("{% for m in messages %}{{ m.content }}{% endfor %}"), ContentFormat::kString);
  EXPECT_EQ(format("{% for p in m['content'] | select %}{% endfor %}"), ContentFormat::kParts);
  EXPECT_EQ(format("{% set c = m.content %}{% for p in c %}{% endfor %}"), ContentFormat::kParts);
  EXPECT_EQ(format("{% macro f(c) %}{% for p in c %}{% endfor %}{% endmacro %}{{ f(m.content) }}"),
            ContentFormat::kParts);
}

TEST_F(ChatTemplateTest, PrefersStringsWhereBothFormsWork) {
  const auto format = [&](std::string_view if_string) {
    return Load(absl::StrCat("{% set c = messages[0].content %}{% if c is string %}", if_string,
                             "{% else %}{% for p in c %}{{ p.text }}{% endfor %}{% endif %}"))
        .value()
        .content_format();
  };
  EXPECT_EQ(format("{{ c }}"), ContentFormat::kString);
  EXPECT_EQ(format(""), ContentFormat::kParts);
  EXPECT_EQ(format("{{ raise_exception('parts only') }}"), ContentFormat::kParts);
}

TEST_F(ChatTemplateTest, ThreadsShareNoState) {
  ASSERT_OK_AND_ASSIGN(const ChatTemplate chat,
                       Load("{% set n = namespace(x=0) %}{% for i in range(20000) %}{% set n.x = n.x + 1 %}"
                            "{% endfor %}{{ n.x }}"));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { EXPECT_EQ(chat.Render({.messages = &messages_}).value_or(""), "20000"); });
  }
}

}  // namespace
}  // namespace baton

#include "engine/text/parsers/output_parser.h"

#include <algorithm>

#include "absl/log/check.h"
#include "engine/text/parsers/answer_reader.h"
#include "engine/text/parsers/harmony_reader.h"
#include "engine/text/parsers/think_reader.h"

namespace baton {
namespace {

// Held text is read again from its start when more comes. Past this size that waits until it has grown by a
// quarter, which keeps the total linear.
constexpr size_t kAlwaysRetriedBytes = 256;

bool IsForced(ToolChoice choice) { return choice == ToolChoice::kRequired || choice == ToolChoice::kNamed; }

const parsers::CallSyntax* AnswerSyntax(const OutputParserOptions& options) {
  if (options.tool_choice == ToolChoice::kRequired) return &parsers::RequiredSyntax();
  if (options.tool_choice == ToolChoice::kNamed) return &parsers::NamedSyntax();
  if (options.tool_choice == ToolChoice::kNone || options.format.is_harmony()) return nullptr;
  return parsers::SyntaxOf(options.format.tools);
}

std::unique_ptr<parsers::Reader> ReaderBeforeAnswer(const OutputParserOptions& options) {
  const OutputFormat format = options.format;
  if (format.is_harmony()) {
    const bool is_forced = IsForced(options.tool_choice);
    return std::make_unique<parsers::HarmonyReader>(parsers::HarmonyReader::Options{
        .start = options.reasoning_start,
        .tools = options.tools,
        .parses_calls =
            is_forced || (options.tool_choice == ToolChoice::kAuto && format.tools != ToolFormat::kNone),
        .leaves_answer = is_forced});
  }
  if (format.reasoning == ReasoningFormat::kNone || options.reasoning_start == ReasoningStart::kAfter) {
    return nullptr;
  }
  return std::make_unique<parsers::ThinkReader>(MarkersOfReasoning(format),
                                                options.reasoning_start == ReasoningStart::kInside);
}

}  // namespace

struct OutputParser::Stages {
  explicit Stages(const OutputParserOptions& options)
      : out({.trim_reasoning = !options.format.is_harmony(),
             .trim_content = AnswerSyntax(options) != nullptr,
             .parallel_calls = options.parallel_calls && options.tool_choice != ToolChoice::kNamed}),
        before_answer(ReaderBeforeAnswer(options)),
        answer(AnswerSyntax(options), {.tools = options.tools, .function_name = options.function_name}) {}

  void Read() {
    if (before_answer && before_answer->Read(input, out) == parsers::Progress::kDone) before_answer.reset();
    if (!before_answer) answer.Read(input, out);
    const size_t held = input.rest().size();
    retry_at_bytes = held > kAlwaysRetriedBytes ? std::min(held + held / 4, parsers::kMaxLookaheadBytes) : 0;
  }

  parsers::Input input;
  parsers::EventWriter out;
  std::unique_ptr<parsers::Reader> before_answer;
  parsers::AnswerReader answer;
  size_t retry_at_bytes = 0;
};

OutputParser::OutputParser(const OutputParserOptions& options) : stages_(std::make_unique<Stages>(options)) {
  CHECK(options.tool_choice != ToolChoice::kNamed || !options.function_name.empty());
}

OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

std::vector<OutputEvent> OutputParser::Push(std::string_view text) {
  CHECK(!stages_->input.ended());
  stages_->input.Append(text);
  if (stages_->input.rest().size() >= stages_->retry_at_bytes) stages_->Read();
  return stages_->out.TakeEvents();
}

std::vector<OutputEvent> OutputParser::Finish() {
  if (stages_->input.ended()) return {};
  stages_->input.End();
  stages_->Read();
  stages_->out.Finish();
  return stages_->out.TakeEvents();
}

int OutputParser::call_count() const { return stages_->out.call_count(); }

bool OutputParser::in_reasoning() const { return stages_->out.in_reasoning(); }

}  // namespace baton

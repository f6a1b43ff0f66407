#include "engine/text/parsers/harmony_reader.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/strip.h"
#include "engine/text/parsers/markers.h"

namespace baton::parsers {
namespace {

// A model that forgets to end a message still starts the next.
constexpr std::array kStops = {kHarmonyEnd, kHarmonyCall, kHarmonyReturn, kHarmonyStart, kHarmonyChannel};
constexpr auto kChannels = std::to_array<std::string_view>({"analysis", "commentary", "final"});

struct Header {
  std::string_view channel;
  std::string_view recipient;
  std::string_view content_type;
  bool complete = false;
};

// The recipient may come before or after the channel. Models also repeat the channel.
Header EatHeader(Cursor& cursor) {
  Header header;
  if (cursor.EatAfterSpace(kHarmonyStart)) cursor.EatWord();
  while (!header.complete) {
    if (cursor.EatAfterSpace(kHarmonyMessage)) {
      header.complete = true;
    } else if (cursor.EatAfterSpace(kHarmonyChannel)) {
      header.channel = cursor.EatWord();
    } else if (cursor.EatAfterSpace("to=")) {
      header.recipient = cursor.EatWord();
    } else if (!cursor.EatAfterSpace(kHarmonyConstrain)) {
      if (cursor.position() == 0 || !header.content_type.empty()) break;
      cursor.SkipSpace();
      header.content_type = cursor.EatWord();
      if (header.content_type.empty()) break;
    }
  }
  return header;
}

// Whether a header that was cut off holds nothing but the format's own words.
bool IsOnlyMarkup(const Header& header, std::string_view text) {
  const auto begins = [](Markers words, std::string_view start) {
    return std::ranges::any_of(words, [&](std::string_view word) { return word.starts_with(start); });
  };
  absl::ConsumePrefix(&text, kHarmonyStart);
  const std::string_view role = text.substr(0, text.find_first_of(" \n<"));
  return std::string_view("assistant").starts_with(role) && begins(kChannels, header.channel) &&
         header.recipient.empty() && header.content_type.empty();
}

}  // namespace

HarmonyReader::HarmonyReader(Options options)
    : options_(std::move(options)),
      state_(options_.start == ReasoningStart::kBefore   ? State::kHeader
             : options_.start == ReasoningStart::kInside ? State::kReasoning
                                                         : State::kContent) {}

Progress HarmonyReader::Step(Input& input, EventWriter& out) {
  switch (state_) {
    case State::kHeader:
      return ReadHeader(input, out);
    case State::kStartOfArguments:
      return ReadStartOfArguments(input, out);
    case State::kContent:
      return options_.leaves_answer ? Progress::kDone : ReadText(input, out);
    case State::kReasoning:
      out.OpenReasoning();
      return ReadText(input, out);
    case State::kRawArguments:
      return ReadText(input, out);
    case State::kJsonArguments:
      break;
  }
  if (arguments_->Read(input, out) == Progress::kWaiting) return Progress::kWaiting;
  state_ = State::kHeader;
  return Progress::kMoved;
}

Progress HarmonyReader::ReadHeader(Input& input, EventWriter& out) {
  Cursor cursor = input.Look();
  if (after_message_) cursor.SkipSpace();
  if (cursor.position() > 0 || cursor.EatAny(kHarmonyEnds)) {
    input.Take(cursor);
    return Progress::kMoved;
  }
  const Header header = EatHeader(cursor);
  if (cursor.undecided() || input.rest().empty()) return Progress::kWaiting;

  const std::string_view text = input.Take(cursor);
  const std::string_view function = header.complete ? FunctionOf(header.recipient) : "";
  after_message_ = true;
  if (!function.empty() && options_.parses_calls) {
    out.StartCall(std::string(function), /*id=*/"");
    state_ = State::kStartOfArguments;
    return Progress::kMoved;
  }
  const bool is_reasoning = header.complete && header.channel == "analysis" && function.empty();
  state_ = is_reasoning ? State::kReasoning : State::kContent;
  // A message to anyone but the user makes no sense without its header.
  const bool is_markup =
      header.complete ? header.recipient.empty() : cursor.cut_off() && IsOnlyMarkup(header, text);
  if (!is_markup) Write(text, out);
  return Progress::kMoved;
}

Progress HarmonyReader::ReadStartOfArguments(Input& input, EventWriter& out) {
  Cursor cursor = input.Look();
  cursor.SkipSpace();
  const bool is_json = cursor.Sees("{");
  const bool is_empty = !cursor.Peek() || cursor.SeesAny(kStops);
  if (cursor.undecided()) return Progress::kWaiting;
  input.Take(cursor);
  if (is_empty) out.Arguments("{}");
  if (is_json) arguments_.emplace(kStops);
  state_ = is_json ? State::kJsonArguments : is_empty ? State::kHeader : State::kRawArguments;
  return Progress::kMoved;
}

Progress HarmonyReader::ReadText(Input& input, EventWriter& out) {
  const Input::Run run = input.TakeUntil(kStops);
  Write(run.text, out);
  if (!run.at_marker) return Progress::kWaiting;
  out.EndMessage();
  after_message_ = true;
  state_ = State::kHeader;
  return Progress::kMoved;
}

// Empty for the tools that the model has built in, such as browser.search, unless the request declares them.
std::string_view HarmonyReader::FunctionOf(std::string_view recipient) const {
  return absl::ConsumePrefix(&recipient, "functions.") || options_.tools.Has(recipient) ? recipient : "";
}

void HarmonyReader::Write(std::string_view text, EventWriter& out) const {
  if (state_ == State::kReasoning) {
    out.Reasoning(text);
  } else if (state_ == State::kContent) {
    out.Content(text);
  } else {
    out.Arguments(text);
  }
}

}  // namespace baton::parsers

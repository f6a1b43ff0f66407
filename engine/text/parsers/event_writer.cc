#include "engine/text/parsers/event_writer.h"

#include <utility>

#include "absl/strings/ascii.h"

namespace baton::parsers {

using Kind = OutputEvent::Kind;

EventWriter::EventWriter(Options options)
    : reasoning_{.kind = Kind::kReasoning, .trims = options.trim_reasoning},
      content_{.kind = Kind::kContent, .trims = options.trim_content},
      parallel_calls_(options.parallel_calls) {}

void EventWriter::OpenReasoning() {
  in_reasoning_ = true;
  reasoning_.skips_space = reasoning_.trims;
}

void EventWriter::CloseReasoning() {
  in_reasoning_ = false;
  MeetMarkup(reasoning_);
}

void EventWriter::EndMessage() {
  in_reasoning_ = false;
  for (Stream* stream : {&reasoning_, &content_}) {
    if (stream->started && stream->held_space.empty()) stream->held_space = "\n";
    stream->after_markup = true;
  }
}

void EventWriter::StartCall(std::string name, std::string id) {
  MeetMarkup(content_);
  dropping_call_ = !parallel_calls_ && call_count_ > 0;
  if (dropping_call_) return;
  events_.push_back(
      {.kind = Kind::kCall, .text = std::move(name), .call = call_count_++, .id = std::move(id)});
}

void EventWriter::Arguments(std::string_view text) {
  if (!dropping_call_) Append(Kind::kArguments, text, call_count_ - 1);
}

void EventWriter::Finish() {
  for (Stream* stream : {&reasoning_, &content_}) {
    if (!stream->after_markup) Release(*stream);
  }
}

std::vector<OutputEvent> EventWriter::TakeEvents() { return std::exchange(events_, {}); }

// Byte by byte, so that the limit on held whitespace falls in the same place however the text was cut.
void EventWriter::Write(Stream& stream, std::string_view text) {
  for (const char& byte : text) {
    const bool is_space = absl::ascii_isspace(byte);
    if (is_space && stream.skips_space) continue;
    if (is_space && stream.trims && stream.held_space.size() < kMaxHeldSpaceBytes) {
      stream.held_space += byte;
      continue;
    }
    Release(stream);
    Append(stream.kind, {&byte, 1});
    stream.started = true;
    stream.skips_space = stream.after_markup = false;
  }
}

void EventWriter::Release(Stream& stream) {
  Append(stream.kind, stream.held_space);
  stream.held_space.clear();
}

void EventWriter::MeetMarkup(Stream& stream) {
  if (!stream.started) stream.held_space.clear();
  stream.skips_space = stream.trims && (!stream.started || !stream.held_space.empty());
  stream.after_markup = true;
}

void EventWriter::Append(Kind kind, std::string_view text, int call) {
  if (text.empty()) return;
  if (events_.empty() || events_.back().kind != kind) events_.push_back({.kind = kind, .call = call});
  events_.back().text += text;
}

}  // namespace baton::parsers

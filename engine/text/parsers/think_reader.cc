#include "engine/text/parsers/think_reader.h"

namespace baton::parsers {

Progress ThinkReader::Step(Input& input, EventWriter& out) {
  if (at_start_) return ReadOpening(input, out);
  const Input::Run run = input.TakeUntil({&markers_.close, 1});
  out.Reasoning(run.text);
  if (!run.at_marker) return Progress::kWaiting;
  input.Take(markers_.close.size());
  out.CloseReasoning();
  out.TrimStartOfContent();
  return Progress::kDone;
}

// A model may repeat the marker that the prompt ended with, or close a block that it never opened.
Progress ThinkReader::ReadOpening(Input& input, EventWriter& out) {
  if (already_open_) out.OpenReasoning();
  Cursor cursor = input.Look();
  cursor.SkipSpace();
  const bool has_marker = cursor.Eat(markers_.open) || cursor.Sees(markers_.close);
  if (cursor.undecided()) return Progress::kWaiting;
  if (!has_marker && !already_open_) return Progress::kDone;
  input.Take(cursor);
  out.OpenReasoning();
  at_start_ = false;
  return Progress::kMoved;
}

}  // namespace baton::parsers

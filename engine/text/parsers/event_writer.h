// Collects events, and settles the whitespace around markup.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/parsers/events.h"

namespace baton::parsers {

// A longer run of whitespace is text in its own right, and is not held back.
inline constexpr size_t kMaxHeldSpaceBytes = 256;

// Whitespace between text and markup is dropped, except that texts on both sides of a call stay apart.
class EventWriter {
 public:
  struct Options {
    // Whether markup may follow, so that whitespace waits for what comes next.
    bool trim_reasoning = false;
    bool trim_content = false;
    bool parallel_calls = true;
  };

  explicit EventWriter(Options options);

  void OpenReasoning();
  void Reasoning(std::string_view text) { Write(reasoning_, text); }
  void CloseReasoning();

  void Content(std::string_view text) { Write(content_, text); }
  // Drops the whitespace that comes next.
  void TrimStartOfContent() { content_.skips_space = true; }
  // Puts a line break before any further reasoning or content.
  void EndMessage();

  void StartCall(std::string name, std::string id);
  void Arguments(std::string_view text);

  void Finish();
  std::vector<OutputEvent> TakeEvents();

  int call_count() const { return call_count_; }
  bool in_reasoning() const { return in_reasoning_; }

 private:
  struct Stream {
    OutputEvent::Kind kind;
    bool trims;
    bool started = false;
    bool skips_space = false;
    bool after_markup = false;  // Only whitespace has come since, so `held_space` needs more text to count.
    std::string held_space = {};
  };

  void Write(Stream& stream, std::string_view text);
  void Release(Stream& stream);
  static void MeetMarkup(Stream& stream);
  void Append(OutputEvent::Kind kind, std::string_view text, int call = 0);

  Stream reasoning_;
  Stream content_;
  bool parallel_calls_;
  bool in_reasoning_ = false;
  bool dropping_call_ = false;
  int call_count_ = 0;
  std::vector<OutputEvent> events_;
};

}  // namespace baton::parsers

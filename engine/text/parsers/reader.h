// A parser for one part of the output: the reasoning, the answer, one call's arguments.
#pragma once

#include "engine/text/parsers/event_writer.h"
#include "engine/text/parsers/input.h"

namespace baton::parsers {

enum class Progress {
  kWaiting,  // For more text. Once the input has ended, this means that none is left.
  kMoved,
  kDone,  // The text that is left belongs to the next part.
};

class Reader {
 public:
  virtual ~Reader() = default;

  // Reads as far as it can. Never kMoved.
  Progress Read(Input& input, EventWriter& out) {
    Progress progress = Progress::kMoved;
    while (progress == Progress::kMoved) progress = Step(input, out);
    return progress;
  }

 private:
  virtual Progress Step(Input& input, EventWriter& out) = 0;
};

}  // namespace baton::parsers

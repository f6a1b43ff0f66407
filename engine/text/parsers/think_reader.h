// Reads the reasoning block, such as <think>...</think>, with which an output may start.
#pragma once

#include "engine/text/parsers/formats.h"
#include "engine/text/parsers/reader.h"

namespace baton::parsers {

// Done where the answer starts. Calls inside the block, and markers inside the answer, are just text.
class ThinkReader final : public Reader {
 public:
  ThinkReader(ReasoningMarkers markers, bool already_open) : markers_(markers), already_open_(already_open) {}

 private:
  Progress Step(Input& input, EventWriter& out) override;
  Progress ReadOpening(Input& input, EventWriter& out);

  ReasoningMarkers markers_;
  bool already_open_;
  bool at_start_ = true;
};

}  // namespace baton::parsers

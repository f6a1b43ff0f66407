#include "services/router/dialects/block_encoder.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace baton::router {

void BlockEncoder::AppendEvents(const ChoiceDelta& delta, const Progress& progress, std::string& out) {
  if (!std::exchange(started_, true)) OnStart(progress, out);
  Add(delta, &out);
  if (!progress.finished) return;
  if (!blocks_.empty()) OnBlockEnd(blocks_.back(), out);
  OnFinish(delta, progress, out);
}

std::string BlockEncoder::WholeReply(std::span<const ChoiceDelta> choices, const Progress& progress) {
  Add(choices.front(), nullptr);
  std::string out;
  JsonWriter json(out);
  WriteWhole(choices.front(), progress, json);
  return out;
}

JsonWriter BlockEncoder::BeginEvent(std::string_view type, std::string& out) {
  absl::StrAppend(&out, "event: ", type, "\ndata: {");
  JsonWriter json(out);
  json.Key("type").String(type);
  return json;
}

void BlockEncoder::Add(const ChoiceDelta& delta, std::string* out) {
  if (delta.events.empty() && !delta.text.empty()) Add(OutputEvent{.text = delta.text}, out);
  for (const OutputEvent& event : delta.events) Add(event, out);
  is_cut_off_ = delta.finish_reason == FinishReason::kLength;
}

void BlockEncoder::Add(const OutputEvent& event, std::string* out) {
  using enum OutputEvent::Kind;
  const Block::Kind kind = event.kind == kReasoning ? Block::Kind::kReasoning
                           : event.kind == kContent ? Block::Kind::kText
                                                    : Block::Kind::kCall;
  if (blocks_.empty() || blocks_.back().kind != kind || event.kind == kCall) {
    if (out != nullptr && !blocks_.empty()) OnBlockEnd(blocks_.back(), *out);
    blocks_.push_back({.kind = kind,
                       .index = static_cast<int>(blocks_.size()),
                       .name = event.kind == kCall ? event.text : "",
                       .call_id = event.id});
    if (out != nullptr) OnBlockStart(blocks_.back(), *out);
  }
  if (event.kind == kCall) return;
  blocks_.back().text += event.text;
  if (out != nullptr) OnBlockText(blocks_.back(), event.text, *out);
}

}  // namespace baton::router

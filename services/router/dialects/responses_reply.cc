// NewResponsesEncoder.
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/router/dialects/block_encoder.h"
#include "services/router/dialects/responses.h"

namespace baton::router {
namespace {

void WriteUsage(const Usage& usage, JsonWriter& json) {
  json.BeginObject().Key("input_tokens").Int(usage.prompt_tokens).Key("input_tokens_details").BeginObject();
  json.Key("cached_tokens").Int(usage.cached_tokens).Key("cache_write_tokens").Int(0).EndObject();
  json.Key("output_tokens").Int(usage.completion_tokens).Key("output_tokens_details").BeginObject();
  json.Key("reasoning_tokens").Int(usage.reasoning_tokens).EndObject();
  json.Key("total_tokens").Int(usage.prompt_tokens + usage.completion_tokens).EndObject();
}

class ResponsesEncoder final : public BlockEncoder {
 public:
  ResponsesEncoder(std::string echo, std::string_view model, std::string_view request_id, int64_t created)
      : echo_(std::move(echo)), model_(model), request_id_(request_id), created_(created) {}

  std::string FailureEvents(int http_status, std::string_view message) override {
    std::string out;
    JsonWriter json = Begin("response.failed", out);
    BeginResponse("failed", json.Key("response"));
    json.Key("error").BeginObject().Key("code").String(http_status < 500 ? "invalid_prompt" : "server_error");
    json.Key("message").String(message).EndObject().EndObject();
    EndEvent(out);
    return out;
  }

 private:
  using enum Block::Kind;

  JsonWriter Begin(std::string_view type, std::string& out) {
    JsonWriter json = BeginEvent(type, out);
    json.Key("sequence_number").Int(events_++);
    return json;
  }

  JsonWriter BeginOfItem(std::string_view type, const Block& block, std::string& out) {
    JsonWriter json = Begin(type, out);
    json.Key("item_id").String(ItemId(block)).Key("output_index").Int(block.index);
    if (block.kind != kCall) json.Key("content_index").Int(0);
    return json;
  }

  static std::string_view TextEvent(const Block& block) {
    if (block.kind == kCall) return "response.function_call_arguments";
    return block.kind == kText ? "response.output_text" : "response.reasoning_text";
  }

  void OnStart(const Progress& /*progress*/, std::string& out) override {
    for (const std::string_view type : {"response.created", "response.in_progress"}) {
      JsonWriter json = Begin(type, out);
      BeginResponse("in_progress", json.Key("response"));
      json.Key("error").Null().Key("incomplete_details").Null().Key("usage").Null().EndObject();
      EndEvent(out);
    }
  }

  void OnBlockStart(const Block& block, std::string& out) override {
    JsonWriter json = Begin("response.output_item.added", out);
    WriteItem(block, /*is_done=*/false, json.Key("output_index").Int(block.index).Key("item"));
    EndEvent(out);
    AppendPartEvent("response.content_part.added", block, out);
  }

  void OnBlockText(const Block& block, std::string_view text, std::string& out) override {
    JsonWriter json = BeginOfItem(absl::StrCat(TextEvent(block), ".delta"), block, out);
    json.Key("delta").String(text);
    if (block.kind == kText) json.Key("logprobs").Raw("[]");
    EndEvent(out);
  }

  void OnBlockEnd(const Block& block, std::string& out) override {
    JsonWriter json = BeginOfItem(absl::StrCat(TextEvent(block), ".done"), block, out);
    if (block.kind == kCall) json.Key("name").String(block.name);
    json.Key(block.kind == kCall ? "arguments" : "text").String(block.text);
    if (block.kind == kText) json.Key("logprobs").Raw("[]");
    EndEvent(out);
    AppendPartEvent("response.content_part.done", block, out);
    WriteItem(block, /*is_done=*/true,
              Begin("response.output_item.done", out).Key("output_index").Int(block.index).Key("item"));
    EndEvent(out);
  }

  void OnFinish(const ChoiceDelta& last, const Progress& progress, std::string& out) override {
    JsonWriter json = Begin(
        last.finish_reason == FinishReason::kLength ? "response.incomplete" : "response.completed", out);
    WriteWhole(last, progress, json.Key("response"));
    EndEvent(out);
  }

  void AppendPartEvent(std::string_view type, const Block& block, std::string& out) {
    if (block.kind == kCall) return;
    JsonWriter json = BeginOfItem(type, block, out);
    WritePart(block, json.Key("part"));
    EndEvent(out);
  }

  void WriteWhole(const ChoiceDelta& last, const Progress& progress, JsonWriter& json) const override {
    const bool is_cut_off = last.finish_reason == FinishReason::kLength;
    BeginResponse(is_cut_off ? "incomplete" : "completed", json);
    json.Key("error")
        .Null()
        .Key("incomplete_details")
        .Raw(is_cut_off ? R"({"reason":"max_output_tokens"})" : "null");
    WriteUsage(progress.usage, json.Key("usage"));
    json.EndObject();
  }

  // Leaves the object open.
  void BeginResponse(std::string_view status, JsonWriter& json) const {
    json.BeginObject().Key("id").String(absl::StrCat("resp_", request_id_)).Key("object").String("response");
    json.Key("created_at").Int(created_).Key("status").String(status).Key("model").String(model_);
    json.Raw(echo_).Key("store").Bool(false).Key("output").BeginArray();
    for (const Block& block : blocks()) WriteItem(block, /*is_done=*/true, json);
    json.EndArray();
  }

  std::string ItemId(const Block& block) const {
    return absl::StrCat(block.kind == kCall   ? "fc_"
                        : block.kind == kText ? "msg_"
                                              : "rs_",
                        request_id_, "_", block.index);
  }

  void WriteItem(const Block& block, bool is_done, JsonWriter& json) const {
    json.BeginObject().Key("id").String(ItemId(block));
    json.Key("status")
        .String(!is_done          ? "in_progress"
                : IsCutOff(block) ? "incomplete"
                                  : "completed")
        .Key("type");
    if (block.kind == kCall) {
      json.String("function_call").Key("call_id").String(block.call_id).Key("name").String(block.name);
      json.Key("arguments").String(block.text).EndObject();
      return;
    }
    if (block.kind == kText) json.String("message").Key("role").String("assistant");
    if (block.kind == kReasoning) json.String("reasoning").Key("summary").Raw("[]");
    json.Key("content").BeginArray();
    if (is_done) WritePart(block, json);
    json.EndArray().EndObject();
  }

  static void WritePart(const Block& block, JsonWriter& json) {
    json.BeginObject().Key("type").String(block.kind == kText ? "output_text" : "reasoning_text");
    json.Key("text").String(block.text);
    if (block.kind == kText) json.Key("annotations").Raw("[]").Key("logprobs").Raw("[]");
    json.EndObject();
  }

  std::string echo_;
  std::string model_;
  std::string request_id_;
  int64_t created_;
  int64_t events_ = 0;
};

}  // namespace

std::unique_ptr<ReplyEncoder> NewResponsesEncoder(std::string echo, std::string_view model,
                                                  std::string_view request_id, int64_t created) {
  return std::make_unique<ResponsesEncoder>(std::move(echo), model, request_id, created);
}

}  // namespace baton::router

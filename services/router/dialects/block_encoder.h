// A reply as a list of blocks: reasoning, text and calls, in the order in which the model wrote them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/router/openai/json_writer.h"
#include "services/router/openai/reply_encoder.h"

namespace baton::router {

// For requests with one choice. A whole reply has the very blocks that a stream would have had.
class BlockEncoder : public ReplyEncoder {
 public:
  void AppendEvents(const ChoiceDelta& delta, const Progress& progress, std::string& out) final;
  std::string WholeReply(std::span<const ChoiceDelta> choices, const Progress& progress) final;

 protected:
  struct Block {
    enum class Kind : uint8_t { kReasoning, kText, kCall };

    Kind kind;
    int index;
    std::string text;  // So far. Of a call, its arguments.
    std::string name;
    std::string call_id;
  };

  // A stream's events. Each appends to `out`.
  virtual void OnStart(const Progress& progress, std::string& out) = 0;
  virtual void OnBlockStart(const Block& block, std::string& out) = 0;
  virtual void OnBlockText(const Block& block, std::string_view text, std::string& out) = 0;
  virtual void OnBlockEnd(const Block& block, std::string& out) = 0;
  virtual void OnFinish(const ChoiceDelta& last, const Progress& progress, std::string& out) = 0;

  virtual void WriteWhole(const ChoiceDelta& last, const Progress& progress, JsonWriter& json) const = 0;

  const std::vector<Block>& blocks() const { return blocks_; }
  // Whether the block is the one that max_tokens cut off. Known from its OnBlockEnd on.
  bool IsCutOff(const Block& block) const { return is_cut_off_ && &block == &blocks_.back(); }

  // An event is an object that starts with its type. Its other members go between these two calls.
  static JsonWriter BeginEvent(std::string_view type, std::string& out);
  static void EndEvent(std::string& out) { out += "}\n\n"; }

 private:
  // `out` is null for a whole reply.
  void Add(const ChoiceDelta& delta, std::string* out);
  void Add(const OutputEvent& event, std::string* out);

  std::vector<Block> blocks_;
  bool started_ = false;
  bool is_cut_off_ = false;
};

}  // namespace baton::router

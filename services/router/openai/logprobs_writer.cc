#include "services/router/openai/logprobs_writer.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace baton::router {
namespace {

// JSON has no infinity. OpenAI's API uses this for an impossible token.
constexpr double kImpossible = -9999;

// Widened rather than printed short, so that it equals what a gRPC client reads even as a double.
void WriteLogprob(float logprob, JsonWriter& json) {
  json.Double(std::isfinite(logprob) ? logprob : kImpossible);
}

std::span<const TokenLogprob> Likeliest(const Logprobs& logprobs, int count) {
  return std::span(logprobs.top).first(std::min<size_t>(count, logprobs.top.size()));
}

int64_t CountCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

struct Position {
  TokenId token;
  const Logprobs* logprobs;  // Null for a prompt's first token.
};

std::vector<Position> Positions(const PromptTokens* prompt, std::span<const SampledToken> tokens) {
  std::vector<Position> positions;
  for (size_t i = 0; prompt != nullptr && i < prompt->ids.size(); ++i) {
    const bool predicted = i > 0 && i <= prompt->logprobs.size();
    positions.push_back({prompt->ids[i], predicted ? &prompt->logprobs[i - 1] : nullptr});
  }
  for (const SampledToken& sampled : tokens) {
    positions.push_back({sampled.token, sampled.logprobs ? &*sampled.logprobs : nullptr});
  }
  return positions;
}

// An array with what `write` gives for each position that has logprobs, and null for the others.
template <typename Write>
void WriteEach(std::span<const Position> positions, JsonWriter& json, Write write) {
  json.BeginArray();
  for (const Position& position : positions) {
    if (position.logprobs == nullptr) {
      json.Null();
    } else {
      write(position.token, *position.logprobs);
    }
  }
  json.EndArray();
}

}  // namespace

LogprobsWriter::LogprobsWriter(const std::optional<Tokenizer>& tokenizer, bool name_by_id)
    : tokenizer_(tokenizer ? &*tokenizer : nullptr), name_by_id_(name_by_id || !tokenizer) {}

void LogprobsWriter::WriteCompletion(const PromptTokens* echoed, std::span<const SampledToken> tokens,
                                     int alternatives, int64_t& text_offset, JsonWriter& json) const {
  const std::vector<Position> positions = Positions(echoed, tokens);
  json.BeginObject().Key("tokens").BeginArray();
  for (const Position& position : positions) json.String(TokenName(position.token));
  json.EndArray().Key("text_offset").BeginArray();
  for (const Position& position : positions) {
    json.Int(text_offset);
    text_offset += CountCharacters(TokenName(position.token));
  }
  json.EndArray().Key("token_logprobs");
  WriteEach(positions, json,
            [&](TokenId, const Logprobs& logprobs) { WriteLogprob(logprobs.logprob, json); });
  json.Key("top_logprobs");
  WriteEach(positions, json, [&](TokenId token, const Logprobs& logprobs) {
    WriteByName(token, logprobs, alternatives, json);
  });
  json.EndObject();
}

void LogprobsWriter::WriteChat(std::span<const SampledToken> tokens, int alternatives,
                               JsonWriter& json) const {
  json.BeginObject().Key("content");
  WriteEach(Positions(nullptr, tokens), json, [&](TokenId token, const Logprobs& logprobs) {
    WriteChatMembers({token, logprobs.logprob}, json.BeginObject());
    json.Key("top_logprobs").BeginArray();
    for (const TokenLogprob& entry : Likeliest(logprobs, alternatives)) {
      WriteChatMembers(entry, json.BeginObject());
      json.EndObject();
    }
    json.EndArray().EndObject();
  });
  json.EndObject();
}

void LogprobsWriter::WritePrompt(const PromptTokens& prompt, int alternatives, JsonWriter& json) const {
  WriteEach(Positions(&prompt, {}), json, [&](TokenId token, const Logprobs& logprobs) {
    WriteRanked({token, logprobs.logprob}, logprobs.rank, json.BeginObject());
    int rank = 0;
    for (const TokenLogprob& entry : Likeliest(logprobs, alternatives)) {
      ++rank;
      if (entry.token != token) WriteRanked(entry, rank, json);
    }
    json.EndObject();
  });
}

std::string LogprobsWriter::TokenName(TokenId token) const {
  return name_by_id_ ? absl::StrCat("token_id:", token) : tokenizer_->TokenDisplay(token);
}

// The likeliest tokens, then the chosen one. Parts of characters share a name, which the likeliest keeps.
void LogprobsWriter::WriteByName(TokenId token, const Logprobs& logprobs, int alternatives,
                                 JsonWriter& json) const {
  std::vector<std::string> written;
  const auto write = [&](TokenLogprob entry) {
    std::string name = TokenName(entry.token);
    if (std::ranges::count(written, name) > 0) return;
    WriteLogprob(entry.logprob, json.Key(name));
    written.push_back(std::move(name));
  };
  json.BeginObject();
  for (const TokenLogprob& entry : Likeliest(logprobs, alternatives)) write(entry);
  write({token, logprobs.logprob});
  json.EndObject();
}

void LogprobsWriter::WriteChatMembers(TokenLogprob entry, JsonWriter& json) const {
  json.Key("token").String(TokenName(entry.token));
  WriteLogprob(entry.logprob, json.Key("logprob"));
  json.Key("bytes").BeginArray();
  if (tokenizer_ != nullptr) {
    for (const char byte : tokenizer_->TokenBytes(entry.token)) json.Int(static_cast<uint8_t>(byte));
  }
  json.EndArray();
}

void LogprobsWriter::WriteRanked(TokenLogprob entry, int rank, JsonWriter& json) const {
  WriteLogprob(entry.logprob, json.Key(absl::StrCat(entry.token)).BeginObject().Key("logprob"));
  json.Key("rank").Int(rank).Key("decoded_token").String(TokenName(entry.token)).EndObject();
}

}  // namespace baton::router

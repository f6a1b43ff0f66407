#include "services/cli/bench_serve/stream_reader.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "services/cli/bench_serve/json_skim.h"
#include "services/cli/bench_serve/openai_json.h"

namespace baton::bench {
namespace {

// Room for the ids of the longest prompt, which the first chunk may repeat.
constexpr size_t kMaxLineBytes = size_t{64} << 20;

bool IsEmpty(std::string_view value) {
  return value.empty() || value == "null" || value == R"("")" || value == "[]";
}

absl::Status StreamError(std::string_view problem, std::string_view event) {
  return absl::UnknownError(absl::StrCat(problem, ": ", ErrorMessage(event)));
}

}  // namespace

struct StreamReader::Choice {
  int ids = 0;
  bool has_output = false;
  bool has_role = false;
  bool finished = false;

  // A chunk with nothing in it is a token whose text is held back, unless it opens or closes the answer.
  int GuessTokens() const { return ids > 0 ? ids : static_cast<int>(has_output || (!has_role && !finished)); }
};

void StreamReader::Read(std::string_view piece, double time) {
  for (size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
    if (partial_line_.empty()) {
      ReadLine(piece.substr(0, end), time);
    } else {
      ReadLine(partial_line_.append(piece.substr(0, end)), time);
      partial_line_.clear();
    }
  }
  if (partial_line_.size() > kMaxLineBytes) {
    reply_.status.Update(absl::UnknownError("the stream has a line that does not end"));
  } else {
    partial_line_ += piece;
  }
}

void StreamReader::ReadLine(std::string_view line, double time) {
  if (done_ || !reply_.status.ok() || !absl::ConsumePrefix(&line, "data:")) return;
  line = absl::StripAsciiWhitespace(line);
  saw_event_ = true;
  done_ = line == "[DONE]";
  if (!done_ && !line.empty()) ReadEvent(line, time);
}

void StreamReader::ReadEvent(std::string_view event, double time) {
  std::optional<Choice> choice;
  std::optional<int> usage_tokens;
  JsonItems fields(event);
  while (fields.Next()) {
    if (fields.key() == "choices") {
      if (JsonItems choices(fields.value()); choices.Next()) choice = ReadChoice(choices.value());
    } else if (fields.key() == "usage") {
      usage_tokens = ReadUsage(fields.value());
    } else if ((fields.key() == "error" && !IsEmpty(fields.value())) ||
               (fields.key() == "object" && fields.value() == R"("error")")) {
      return reply_.status.Update(StreamError("error in the stream", event));
    }
  }
  if (!fields.complete()) return reply_.status.Update(StreamError("an event is not JSON", event));

  if (usage_tokens > 0) usage_tokens_ = usage_tokens;
  if (!choice) return;
  if (choice->finished) finish_time_ = time;
  // Usage that first comes with a later chunk is a total, and says nothing about that chunk.
  if (reply_.chunks.empty()) usage_is_running_ = usage_tokens > 0;
  const bool exact = usage_is_running_ && usage_tokens;
  reply_.Add(time, exact ? *usage_tokens - reply_.output_tokens : choice->GuessTokens());
}

StreamReader::Choice StreamReader::ReadChoice(std::string_view choice) {
  Choice result;
  for (JsonItems fields(choice); fields.Next();) {
    if (fields.key() == "text") {
      result.has_output |= ReadText(fields.value());
    } else if (fields.key() == "finish_reason") {
      result.finished = !IsEmpty(fields.value());
    } else if (fields.key() == "token_ids") {
      for (JsonItems ids(fields.value()); ids.Next(); ++result.ids) {
        if (keep_content_) reply_.content.ids.push_back(JsonCount(ids.value()).value_or(0));
      }
    } else if (fields.key() == "delta") {
      // Whatever else a delta holds, such as reasoning or a tool call, was generated too.
      for (JsonItems delta(fields.value()); delta.Next();) {
        if (delta.key() == "role") {
          result.has_role = !IsEmpty(delta.value());
        } else {
          result.has_output |= delta.key() == "content" ? ReadText(delta.value()) : !IsEmpty(delta.value());
        }
      }
    }
  }
  return result;
}

// Whether there is any.
bool StreamReader::ReadText(std::string_view literal) {
  if (keep_content_) reply_.content.text += DecodeString(literal);
  return !IsEmpty(literal);
}

// Returns the tokens generated so far.
std::optional<int> StreamReader::ReadUsage(std::string_view usage) {
  std::optional<int> tokens;
  for (JsonItems fields(usage); fields.Next();) {
    if (fields.key() == "completion_tokens") {
      tokens = JsonCount(fields.value());
    } else if (fields.key() == "prompt_tokens") {
      reply_.prompt_tokens = JsonCount(fields.value());
    } else if (fields.key() == "prompt_tokens_details") {
      reply_.cached_tokens = JsonCount(JsonMember(fields.value(), "cached_tokens"));
    }
  }
  return tokens;
}

void StreamReader::End(const absl::Status& transport) {
  if (!done_) reply_.status.Update(transport);
  if (!reply_.status.ok()) return;
  // The end-of-sequence token has no text, so it looks like a chunk that only closes the answer.
  if (finish_time_ && (reply_.chunks.empty() || usage_tokens_ == reply_.output_tokens + 1)) {
    reply_.Add(*finish_time_, 1);
  }
  if (!saw_event_) {
    reply_.status = absl::UnknownError("the reply is not a stream of server-sent events");
  } else if (!done_ && !finish_time_) {
    reply_.status = absl::UnavailableError("the stream ended before the answer did");
  } else if (reply_.chunks.empty()) {
    reply_.status = absl::UnknownError("the stream held no tokens");
  } else {
    MatchFinalUsage();
  }
}

void StreamReader::MatchFinalUsage() {
  if (!usage_tokens_ || *usage_tokens_ == reply_.output_tokens) return;
  const int64_t missing = std::max(0, *usage_tokens_ - reply_.output_tokens);
  const int64_t chunks = std::ssize(reply_.chunks);
  for (int64_t i = 0; i < chunks; ++i) {
    reply_.chunks[i].tokens += static_cast<int>(missing * (i + 1) / chunks - missing * i / chunks);
  }
  reply_.output_tokens = *usage_tokens_;
  reply_.chunk_sizes_estimated = true;
}

}  // namespace baton::bench

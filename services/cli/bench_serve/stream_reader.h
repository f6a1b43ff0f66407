// Counts the tokens in a stream of server-sent events, from either of OpenAI's routes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "services/cli/bench_serve/client.h"

namespace baton::bench {

// A chunk's size comes from its running usage, or else from its token ids. A server that gives neither is
// taken to send a token a chunk, and if its final usage says otherwise the rest are spread evenly.
class StreamReader {
 public:
  StreamReader(Reply& reply, bool keep_content) : reply_(reply), keep_content_(keep_content) {}

  // `piece` may start and end anywhere.
  void Read(std::string_view piece, double time);
  // Settles the reply's status and counts. `transport` is how the connection ended.
  void End(const absl::Status& transport);

 private:
  struct Choice;

  void ReadLine(std::string_view line, double time);
  void ReadEvent(std::string_view event, double time);
  Choice ReadChoice(std::string_view choice);
  bool ReadText(std::string_view literal);
  std::optional<int> ReadUsage(std::string_view usage);
  void MatchFinalUsage();

  Reply& reply_;
  const bool keep_content_;
  std::string partial_line_;
  bool saw_event_ = false;
  bool done_ = false;
  bool usage_is_running_ = false;
  std::optional<int> usage_tokens_;
  std::optional<double> finish_time_;
};

}  // namespace baton::bench

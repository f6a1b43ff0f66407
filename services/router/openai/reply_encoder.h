// Writes one request's reply, in the JSON of its route.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "services/router/generation/sink.h"

namespace baton::router {

// A reply is either streamed or whole.
class ReplyEncoder {
 public:
  virtual ~ReplyEncoder() = default;

  // Appends the delta's server-sent events, if it has any, and after the last those that end the stream.
  virtual void AppendEvents(const ChoiceDelta& delta, const Progress& progress, std::string& out) = 0;
  // The events that end a stream which has failed.
  virtual std::string FailureEvents(int http_status, std::string_view message) = 0;

  // `choices` is in order of index, and each is all of its deltas merged.
  virtual std::string WholeReply(std::span<const ChoiceDelta> choices, const Progress& progress) = 0;
};

}  // namespace baton::router

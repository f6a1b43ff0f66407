// Makes requests up, and judges every output against the answer that the obvious model gives.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/core/request.h"
#include "tests/sim/world.h"

namespace baton::sim {

class Clients {
 public:
  Clients(World* world, int max_model_len, bool generated_differs)
      : world_(*world), max_model_len_(max_model_len), generated_differs_(generated_differs) {}

  RequestId NewRequest();
  const Request& request(RequestId id) const { return calls_.at(static_cast<size_t>(id)).request; }
  // Oldest first.
  std::vector<RequestId> OpenRequests() const;

  // After these, any output for the request or the choice is a violation.
  void Close(RequestId id) { CallOf(id).open = false; }
  void CloseChoice(RequestId id, int choice);

  // Whether an error is justified is for the caller to judge.
  void OnOutput(const RequestOutput& output);

 private:
  struct Answer {
    std::vector<SampledToken> tokens;
    size_t received = 0;
    bool open = true;
  };

  struct Call {
    Request request;
    std::vector<Answer> answers;  // By choice.
    bool prompt_reported = false;
    bool open = true;
  };

  Request RandomRequest();
  Call& CallOf(RequestId id) { return calls_.at(static_cast<size_t>(id)); }
  void OnChoice(RequestId id, const ChoiceOutput& output);
  void Require(bool holds, RequestId id, std::string_view complaint);

  World& world_;
  int max_model_len_;
  bool generated_differs_;
  std::vector<Call> calls_;  // By id.
};

}  // namespace baton::sim

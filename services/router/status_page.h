// The body of GET /status.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/router/dispatch/dispatcher.h"
#include "services/router/openai/json_writer.h"
#include "services/router/worker_links.h"

namespace baton::router {

// Is given one model at a time, since each dispatcher has its own thread.
class StatusPage {
 public:
  // Lists only `workers` of the dispatcher's.
  void AddModel(std::string_view name, const Dispatcher& dispatcher, std::span<const Worker* const> workers,
                std::span<const UnreachedWorker> unreached);
  // After at least one model.
  std::string Render(bool ready) const;

 private:
  struct Requests {
    int running = 0;
    int waiting = 0;
  };
  struct Model {
    std::string name;
    std::optional<int> max_model_len;
    Requests requests;
  };

  static void WriteRequests(const Requests& requests, JsonWriter& json);

  std::vector<Model> models_;
  Disaggregation disaggregation_ = Disaggregation::kAuto;
  RoutingPolicy policy_ = RoutingPolicy::kCacheAware;
  std::string workers_ = "[";  // JSON, as far as it goes.
  std::set<std::string> listed_addresses_;
  std::map<std::string, UnreachedWorker> unreached_;  // By address.
};

}  // namespace baton::router

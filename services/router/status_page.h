// The body of GET /status.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "services/router/dispatch/dispatcher.h"
#include "services/router/worker_links.h"

namespace baton::router {

std::string StatusPage(std::string_view model, bool ready, const Dispatcher& dispatcher,
                       std::span<const UnreachedWorker> unreached);

}  // namespace baton::router

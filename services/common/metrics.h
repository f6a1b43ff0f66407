// What every service's /metrics has in common.
#pragma once

#include <prometheus/registry.h>

#include "services/common/http_server.h"

namespace baton {

// Adds baton_build_info{version}.
void AddBuildInfo(prometheus::Registry& registry);

// The reply to a scrape, in Prometheus's text format.
HttpResponse RenderMetrics(const prometheus::Registry& registry);

}  // namespace baton

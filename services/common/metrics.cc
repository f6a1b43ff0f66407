#include "services/common/metrics.h"

#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include <string>

#include "services/common/process.h"

namespace baton {

void AddBuildInfo(prometheus::Registry& registry) {
  prometheus::BuildGauge()
      .Name("baton_build_info")
      .Help("Always 1. The labels describe the build.")
      .Register(registry)
      .Add({{"version", std::string(Version())}})
      .Set(1);
}

HttpResponse RenderMetrics(const prometheus::Registry& registry) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = prometheus::TextSerializer().Serialize(registry.Collect())};
}

}  // namespace baton

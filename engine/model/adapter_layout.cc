#include "engine/model/adapter_layout.h"

#include <variant>

#include "absl/log/check.h"
#include "absl/strings/strip.h"
#include "base/numbers.h"

namespace baton {

AdapterLayout PlaceAdapters(const WeightTable& table, int max_rank) {
  AdapterLayout layout{.max_rank = RoundUp(max_rank, kAdapterRankMultiple)};
  for (const WeightSpec& weight : table) {
    Matrix* const* matrix = std::get_if<Matrix*>(&weight.target);
    if (matrix == nullptr || !weight.is_of_layer) continue;
    CHECK_LE(std::ssize(weight.parts), AdapterSite::kMaxParts);
    AdapterSite site{.offset = layout.slot_values,
                     .max_rank = layout.max_rank,
                     .inputs = static_cast<int>(weight.parts.front().shape.back())};
    for (const TensorSpec& part : weight.parts) {
      site.first_outputs[site.parts + 1] = site.outputs() + static_cast<int>(part.shape.front());
      ++site.parts;
    }
    for (int part = 0; part < site.parts; ++part) {
      layout.modules.push_back(
          {std::string(absl::StripSuffix(weight.parts[part].name, ".weight")), site, part});
    }
    (*matrix)->adapter = site;
    layout.slot_values = site.End();
  }
  return layout;
}

}  // namespace baton

#include "engine/backend/cuda/survey.h"

#include <iterator>

namespace baton::cuda {

const CacheGroup* Survey::UseGroup(int group) {
  if (group < 0 || group >= std::ssize(layout_.groups)) {
    Reject("the KV layout has no cache group ", group);
  } else if (layout_.groups[group].kind == CacheGroup::Kind::kState) {
    Lack("attention over unpaged state");
  } else if (layout_.groups[group].num_blocks < 1) {
    Reject("cache group ", group, " has no blocks");
  } else {
    needs_.groups.insert(group);
    return &layout_.groups[group];
  }
  return nullptr;
}

void Survey::RequireWidth(std::string_view what, Activation activation, int expected) {
  RequireEqual(absl::StrCat("the width of ", what), activation.width, expected);
  RequireMultiple(absl::StrCat("the width of ", what), activation.width, kChunkValues);
}

void Survey::RequireEqual(std::string_view what, int64_t value, int64_t expected) {
  if (value != expected) Reject(what, " is ", value, " but should be ", expected);
}

void Survey::RequireMultiple(std::string_view what, int value, int multiple) {
  if (value % multiple != 0) Lack(what, " = ", value, "; it must be a multiple of ", multiple);
}

}  // namespace baton::cuda

// The back end's large allocations, which last as long as it does unless they are freed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "engine/backend/backend.h"

namespace baton::cpu {

// Memory is zeroed, aligned to a cache line, on huge pages where the system allows, and costs nothing until
// it is touched. The system would grant far more than it has and kill the process later, so the arena refuses
// whatever would not fit if every page were touched.
class Arena {
 public:
  Arena();
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // `purpose` completes "not enough memory for".
  template <typename T>
  absl::StatusOr<T*> Allocate(uint64_t count, std::string_view purpose) {
    ABSL_ASSIGN_OR_RETURN(std::byte * bytes, AllocateBytes(count * sizeof(T), purpose));
    return reinterpret_cast<T*>(bytes);
  }

  // Takes back the whole of one allocation.
  void Free(const void* allocation, uint64_t bytes);

  MemoryUse Use() const;

 private:
  absl::StatusOr<std::byte*> AllocateBytes(uint64_t bytes, std::string_view purpose);
  absl::StatusOr<std::span<std::byte>> Map(uint64_t bytes, std::string_view purpose);

  const uint64_t available_at_start_;
  uint64_t own_bytes_ = 0;
  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;  // The rest of the mapping that small allocations share.
};

}  // namespace baton::cpu

#include "engine/backend/cpu/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "engine/backend/cpu/host_resources.h"

namespace baton::cpu {
namespace {

constexpr uint64_t kCacheLineBytes = 64;
constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;
constexpr uint64_t kSharedMappingBytes = 16 * kHugePageBytes;

// A small mapping would get no huge page.
bool SharesMapping(uint64_t bytes) { return bytes <= kSharedMappingBytes / 4; }

absl::Status OutOfMemory(uint64_t bytes, std::string_view purpose, std::string_view cause) {
  return absl::ResourceExhaustedError(
      absl::StrCat("not enough memory for ", purpose, ": it needs ", HumanBytes(bytes), " but ", cause,
                   "; free some memory, or use a smaller model or a smaller --kv-cache-tokens"));
}

}  // namespace

Arena::Arena() : available_at_start_(ReadHostMemory().available_bytes) {}

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

MemoryUse Arena::Use() const {
  const HostMemory host = ReadHostMemory();
  // The host's figure misses our untouched pages, and our own misses what others have taken since the start.
  const uint64_t unspent = available_at_start_ - std::min(available_at_start_, own_bytes_);
  return {.total_bytes = host.total_bytes,
          .available_bytes = std::min(host.available_bytes, unspent),
          .own_bytes = own_bytes_};
}

absl::StatusOr<std::byte*> Arena::AllocateBytes(uint64_t bytes, std::string_view purpose) {
  bytes = RoundUp(bytes, kCacheLineBytes);
  std::span<std::byte> unshared;
  const bool shares = SharesMapping(bytes);
  std::span<std::byte>& space = shares ? unused_ : unshared;
  if (bytes > space.size()) {
    ABSL_ASSIGN_OR_RETURN(space, Map(shares ? kSharedMappingBytes : bytes, purpose));
  }
  std::byte* allocation = space.data();
  space = space.subspan(bytes);
  own_bytes_ += bytes;
  return allocation;
}

void Arena::Free(const void* allocation, uint64_t bytes) {
  bytes = RoundUp(bytes, kCacheLineBytes);
  own_bytes_ -= bytes;
  auto* const begin = static_cast<std::byte*>(const_cast<void*>(allocation));
  if (!SharesMapping(bytes)) {
    const auto mapping = std::ranges::find_if(mappings_, [&](std::span<std::byte> one) {
      return one.data() <= begin && begin < one.data() + one.size();
    });
    munmap(mapping->data(), mapping->size());
    mappings_.erase(mapping);
  } else if (begin + bytes == unused_.data()) {
    std::fill_n(begin, bytes, std::byte{0});
    unused_ = {begin, bytes + unused_.size()};
  } else {
    // The hole is never used again, so its whole pages go back to the system.
    const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    const auto address = reinterpret_cast<uint64_t>(begin);
    const uint64_t skipped = std::min(bytes, RoundUp(address, page_bytes) - address);
    madvise(begin + skipped, (bytes - skipped) / page_bytes * page_bytes, MADV_DONTNEED);
  }
}

absl::StatusOr<std::span<std::byte>> Arena::Map(uint64_t bytes, std::string_view purpose) {
  if (const MemoryUse use = Use(); bytes > use.available_bytes) {
    return OutOfMemory(bytes, purpose,
                       absl::StrCat("only ", HumanBytes(use.available_bytes), " of the host's ",
                                    HumanBytes(use.total_bytes), " is available"));
  }
  const uint64_t padded = bytes + kHugePageBytes;
  void* mapping = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return OutOfMemory(bytes, purpose,
                       absl::StrCat("mmap failed (", std::generic_category().message(errno), ")"));
  }
  mappings_.emplace_back(static_cast<std::byte*>(mapping), padded);
  madvise(mapping, padded, MADV_HUGEPAGE);  // Only a hint: without it steps are a little slower.
  const auto address = reinterpret_cast<uint64_t>(mapping);
  return mappings_.back().subspan(RoundUp(address, kHugePageBytes) - address, bytes);
}

}  // namespace baton::cpu

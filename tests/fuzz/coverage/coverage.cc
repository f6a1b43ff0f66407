#include "tests/fuzz/coverage/coverage.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <iterator>

namespace baton::fuzz {
namespace {

constexpr int kEdgeBits = 16;
constexpr int kEdges = 1 << kEdgeBits;

// Plain arrays, since the hook runs in every basic block and must call nothing.
// NOLINTBEGIN(modernize-avoid-c-arrays)
uint8_t hits[kEdges];         // In this run, saturating.
uint16_t taken[kEdges];       // The edges with hits.
uint8_t seen_counts[kEdges];  // In any run: a bit for each power of two.
// NOLINTEND(modernize-avoid-c-arrays)
int taken_count = 0;
uint64_t previous_block = 0;
thread_local bool recording = false;

}  // namespace

// GCC's -fsanitize-coverage=trace-pc calls this.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc() {
  if (!recording) return;
  // An offset, so that a run does not depend on where the program is loaded.
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(hits);
  const uint64_t block = (offset * 0x9E3779B97F4A7C15) >> (64 - kEdgeBits);
  const auto edge = static_cast<uint16_t>(block ^ previous_block);
  previous_block = block >> 1;
  if (hits[edge] == 0) taken[taken_count++] = edge;
  if (hits[edge] != UINT8_MAX) ++hits[edge];
}

bool CoversMore(const std::function<void()>& body) {
  previous_block = 0;
  recording = true;
  body();
  recording = false;

  bool more = false;
  while (taken_count > 0) {
    const uint16_t edge = taken[--taken_count];
    const uint8_t count = std::bit_floor(hits[edge]);
    more |= (seen_counts[edge] & count) == 0;
    seen_counts[edge] |= count;
    hits[edge] = 0;
  }
  return more;
}

int CoveredEdges() {
  return static_cast<int>(kEdges - std::count(std::begin(seen_counts), std::end(seen_counts), 0));
}

}  // namespace baton::fuzz

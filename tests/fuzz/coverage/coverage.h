#pragma once

#include <functional>

namespace baton::fuzz {

// Runs `body` and says whether this thread took an edge between two basic blocks for the first time, or a new
// number of times, to the nearest power of two. Only the address sanitizer's build reports blocks, and only
// in the parsers; elsewhere the answer is always false.
bool CoversMore(const std::function<void()>& body);

// Distinct edges so far, less those whose hashes collide.
int CoveredEdges();

}  // namespace baton::fuzz

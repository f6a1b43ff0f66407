// Each parser that Baton wrote, with the promises that must hold whatever it is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::fuzz {

struct Target {
  std::string_view name;
  // Whether the parser accepted the input. A broken promise ends the process.
  bool (*run)(std::string_view input);
};

std::span<const Target> AllTargets();

// The paragraphs of tests/fuzz/seeds/NAME.txt. The target accepts each.
std::vector<std::string> ReadSeeds(std::string_view name);

}  // namespace baton::fuzz

// Runs the target that BATON_FUZZ_TARGET names. libFuzzer, AFL++ and honggfuzz all call this.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

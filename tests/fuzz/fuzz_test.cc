// A short, seeded run of every target, or a long one on request. See docs/building.md.
#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/fuzz/coverage/coverage.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/targets.h"

namespace baton::fuzz {

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

namespace {

constexpr int kShortRunInputs = 2000;
// In a long run, an input that takes this long is a hang, and one that is merely slow is not built on.
constexpr int kHangSeconds = 120;
constexpr std::chrono::milliseconds kSlowInput(50);

// A run is as thorough on a busy machine as on an idle one.
std::chrono::duration<double> ProcessorTime() {
  return std::chrono::duration<double>(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

int NumberFromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  int number = 0;
  CHECK(text == nullptr || absl::SimpleAtoi(text, &number))
      << name << " is '" << text << "' but must be a number";
  return number;
}

// Holds the input being run, so that it outlives a crash of any kind.
class Evidence {
 public:
  explicit Evidence(std::string_view target)
      : path_(absl::StrCat(testing::TempDir(), "baton-fuzz-", target, "-", getpid())),
        file_(path_, std::ios::binary) {
    std::cout << "If this crashes, the input is in " << path_.string() << '\n' << std::flush;
  }
  Evidence(const Evidence&) = delete;
  Evidence& operator=(const Evidence&) = delete;
  ~Evidence() { std::filesystem::remove(path_); }

  void Record(std::string_view input) {
    CHECK(file_.seekp(0) << input << std::flush) << path_;
    std::filesystem::resize_file(path_, input.size());
  }

 private:
  std::filesystem::path path_;
  std::ofstream file_;
};

class FuzzTest : public testing::TestWithParam<Target> {};

TEST_P(FuzzTest, KeepsItsPromisesOnMutatedSeeds) {
  const Target& target = GetParam();
  if (const char* path = std::getenv("BATON_FUZZ_REPLAY")) {
    std::ifstream file(path, std::ios::binary);
    ASSERT_TRUE(file) << "cannot read " << path;
    target.run(std::string(std::istreambuf_iterator<char>(file), {}));
    return;
  }
  const std::vector<std::string> seeds = ReadSeeds(target.name);
  for (const std::string& seed : seeds) CoversMore([&] { EXPECT_TRUE(target.run(seed)) << seed; });

  const std::chrono::seconds duration(NumberFromEnvironment("BATON_FUZZ_SECONDS"));
  const bool is_long = duration.count() > 0;
  const auto end = ProcessorTime() + duration;
  Mutator mutator(seeds, NumberFromEnvironment("BATON_FUZZ_SEED"));
  Evidence evidence(target.name);
  int64_t inputs = 0, accepted = 0;
  for (; is_long ? ProcessorTime() < end : inputs < kShortRunInputs; ++inputs) {
    const std::string input = mutator.Next();
    evidence.Record(input);
    if (is_long) alarm(kHangSeconds);
    const auto start = ProcessorTime();
    const bool is_new = CoversMore([&] { accepted += target.run(input) ? 1 : 0; });
    if (is_long && is_new && ProcessorTime() - start < kSlowInput) mutator.Keep(input);
  }
  alarm(0);
  std::cout << inputs << " inputs, " << accepted << " accepted, " << CoveredEdges() << " edges\n";
  // Edits that never got past the syntax, or never broke it, would test little.
  EXPECT_GT(accepted, inputs / 100);
  EXPECT_LT(accepted, inputs);
}

INSTANTIATE_TEST_SUITE_P(Parsers, FuzzTest, testing::ValuesIn(AllTargets().begin(), AllTargets().end()),
                         testing::PrintToStringParamName());

TEST(LibFuzzerEntry, RunsTheNamedTarget) {
  const auto run = [](const char* name) {
    setenv("BATON_FUZZ_TARGET", name, /*replace=*/1);
    return LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>("{}"), 2);
  };
  EXPECT_EQ(run("tokenizer"), 0);
  EXPECT_DEATH(run("tokeniser"), "set BATON_FUZZ_TARGET");
}

}  // namespace
}  // namespace baton::fuzz

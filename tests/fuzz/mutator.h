// Random edits of JSON and Jinja text. Most keep brackets and quotes paired, so that they get past the
// syntax.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace baton::fuzz {

// The same arguments and calls give the same inputs.
class Mutator {
 public:
  Mutator(std::span<const std::string> seeds, uint64_t random_seed);

  // A few edits away from a seed or a kept input.
  std::string Next();

  void Keep(std::string input);

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  const std::string& Pick(const std::vector<std::string>& choices) { return choices[Below(choices.size())]; }

  void EditBytes(std::string& text);
  void EditPieces(std::string& text);

  std::mt19937_64 random_;
  std::vector<std::string> seeds_;
  std::vector<std::string> corpus_;
  std::array<std::vector<std::string>, 4> pieces_;  // Of the seeds, by kind.
};

}  // namespace baton::fuzz

#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace baton::fuzz {
namespace {

constexpr size_t kMaxInputBytes = 4096;

// Values at the edges of types, limits and encodings.
constexpr std::string_view kEdgeValues =
    "0 1 -1 2 3 -0.0 0.5 255 256 4096 65536 2147483647 2147483648 -2147483648 4294967296 9223372036854775807 "
    "-9223372036854775807 -9223372036854775808 18446744073709551615 1e-45 1e-320 1e19 1e39 -1e39 1e308 1e999 "
    R"(null none true false [] {} [[]] [null] "" "\u0000" "\ud800" "\n" "é" "ß" "İ" "😀" "e\u0301" "%" "{}")";

enum Kind : uint8_t { kWord, kNumber, kString, kGroup };

struct Piece {
  Kind kind;
  size_t start;
  size_t size;
};

size_t EndOfString(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && text[end] != text[start]) end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

bool IsInWord(char byte) { return absl::ascii_isalnum(byte) || byte == '_'; }

// Words, numbers, quoted strings, and whatever a pair of brackets holds.
std::vector<Piece> FindPieces(std::string_view text) {
  std::vector<Piece> pieces;
  std::vector<size_t> open;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    const char first = text[start];
    end = start + 1;
    if (first == '"' || first == '\'') {
      end = EndOfString(text, start);
      pieces.push_back({kString, start, end - start});
    } else if (IsInWord(first)) {
      const bool is_number = absl::ascii_isdigit(first);
      while (end < text.size() && (IsInWord(text[end]) || (is_number && text[end] == '.'))) ++end;
      pieces.push_back({is_number ? kNumber : kWord, start, end - start});
    } else if (first == '(' || first == '[' || first == '{') {
      open.push_back(start);
    } else if ((first == ')' || first == ']' || first == '}') && !open.empty()) {
      pieces.push_back({kGroup, open.back(), end - open.back()});
      open.pop_back();
    }
  }
  return pieces;
}

const std::vector<std::string>& EdgeValues() {
  static const std::vector<std::string> values = absl::StrSplit(kEdgeValues, ' ');
  return values;
}

}  // namespace

Mutator::Mutator(std::span<const std::string> seeds, uint64_t random_seed)
    : random_(random_seed), seeds_(seeds.begin(), seeds.end()), corpus_(seeds_) {
  for (std::vector<std::string>& pieces : pieces_) pieces.emplace_back();  // To delete one.
  for (const std::string& seed : seeds) {
    for (const Piece piece : FindPieces(seed))
      pieces_[piece.kind].push_back(seed.substr(piece.start, piece.size));
  }
}

std::string Mutator::Next() {
  // Most kept inputs are refused ones, which would soon crowd out the valid seeds.
  std::string text = Pick(Below(2) == 0 ? seeds_ : corpus_);
  do {
    if (Below(5) == 0) {
      EditBytes(text);
    } else {
      EditPieces(text);
    }
  } while (Below(2) == 0);
  text.resize(std::min(text.size(), kMaxInputBytes));
  return text;
}

void Mutator::Keep(std::string input) { corpus_.push_back(std::move(input)); }

void Mutator::EditBytes(std::string& text) {
  const size_t start = Below(text.size() + 1);
  const size_t size = 1 + Below(8);
  switch (Below(4)) {
    case 0:
      text.replace(start, Below(2), 1, static_cast<char>(random_()));
      break;
    case 1:
      text.erase(start, size);
      break;
    case 2: {
      const std::string& other = Pick(corpus_);
      text.insert(start, other, Below(other.size() + 1), size * size);
      break;
    }
    default: {
      // Long runs and deep nesting.
      const std::string run = text.substr(start, size);
      for (size_t count = size_t{1} << Below(10); count > 0; --count) text.insert(start, run);
    }
  }
}

void Mutator::EditPieces(std::string& text) {
  const std::vector<Piece> pieces = FindPieces(text);
  if (pieces.empty()) return EditBytes(text);
  const Piece piece = pieces[Below(pieces.size())];
  switch (Below(8)) {
    case 0:
    case 1:
    case 2:
      text.replace(piece.start, piece.size, Pick(EdgeValues()));
      break;
    case 3:
      text.replace(piece.start, piece.size, Pick(pieces_[Below(pieces_.size())]));
      break;
    case 4:
      text.insert(piece.start + piece.size, "," + Pick(pieces_[piece.kind]));
      break;
    default:
      text.replace(piece.start, piece.size, Pick(pieces_[piece.kind]));
  }
}

}  // namespace baton::fuzz

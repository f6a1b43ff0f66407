// Cuts a template into tokens, with the white-space rules of transformers' environment: trim_blocks,
// lstrip_blocks, every line ending read as "\n", and one final newline dropped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

enum class TokenKind : uint8_t {
  kText,
  kOutputBegin,  // {{
  kOutputEnd,
  kTagBegin,  // {%
  kTagEnd,
  kName,
  kString,
  kInteger,
  kFloat,
  kSymbol,
  kEnd,
};

struct Token {
  TokenKind kind;
  std::string text;  // A string's escapes are decoded, and a decimal number's underscores removed.
  int line;
};

// The last token is kEnd. Comments leave no token, and a raw block is kText. Throws Error.
std::vector<Token> Tokenize(std::string_view source);

}  // namespace baton::jinja

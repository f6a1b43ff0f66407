// Normal forms and case, with the character data that the tokenizers library has. Texts must be valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace baton {

struct NormalForm {
  bool compatibility;  // The K of NFKC and NFKD.
  bool composed;       // The C of NFC and NFKC.
};

std::string ToNormalForm(std::string_view text, NormalForm form);

// Character by character, so a final sigma is not treated specially.
std::string ToLowercase(std::string_view text);

}  // namespace baton

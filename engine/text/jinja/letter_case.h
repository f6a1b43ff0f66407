// Upper and lower case as Python has them: one letter may become several, and a word's last sigma is special.
#pragma once

#include <string>
#include <string_view>

namespace baton::jinja {

std::string ToUpper(std::string_view text);
std::string ToLower(std::string_view text);
std::string ToTitle(std::string_view text);
std::string Capitalize(std::string_view text);
std::string SwapCase(std::string_view text);
std::string FoldCase(std::string_view text);

// Each needs at least one letter that has case.
bool IsUpperCase(std::string_view text);
bool IsLowerCase(std::string_view text);
bool IsTitleCase(std::string_view text);

}  // namespace baton::jinja

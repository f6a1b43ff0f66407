// Text to HTML and back.
#pragma once

#include <string>
#include <string_view>

namespace baton::jinja {

std::string EscapeHtml(std::string_view text);

// Drops tags and comments, makes each run of white space one space, and decodes character references: those
// by number, and those that have a name in HTML 4.
std::string StripTags(std::string_view text);

}  // namespace baton::jinja

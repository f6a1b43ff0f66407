// The parts of a report's page. Text is escaped here.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "services/cli/bench_serve/tables.h"

namespace baton::bench {

enum class Layout : uint8_t { kNamedValues, kHeadedText, kHeadedFigures };

std::string Element(std::string_view tag, std::string_view text);
std::string Warning(std::string_view text);
std::string HtmlTable(const Table& table, Layout layout);
// Each entry is a class and its meaning.
std::string Legend(const KeyValues& entries);

// `body` is HTML. The page runs no script and loads nothing.
std::string HtmlPage(std::string_view title, std::string_view body);

}  // namespace baton::bench

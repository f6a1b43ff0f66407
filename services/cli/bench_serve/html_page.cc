#include "services/cli/bench_serve/html_page.h"

#include "absl/strings/str_cat.h"
#include "services/cli/bench_serve/chart.h"

namespace baton::bench {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<style>
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --rule: #dfe3e8; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --faint: #9aa5b3; --rule: #333b46; --paper: #14181e; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1000px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.5em; } h2 { font-size: 1.2em; margin-top: 2em; }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25em 1.4em .25em 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule); }
th { overflow-wrap: normal; }
.figures td, .figures th + th { text-align: right; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
.legend { color: var(--faint); font-size: .9em; }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; background: var(--color); }
.legend span { margin-right: 1.2em; white-space: nowrap; }
.warning { border-left: 4px solid #e69f00; padding-left: .7em; }
svg { width: 100%; } svg text { font-size: 12px; fill: var(--faint); } .grid { stroke: var(--rule); }
rect, circle { fill: var(--color); } polyline { fill: none; stroke: var(--color); stroke-width: 2; }
.median, .streaming { --color: #2b83c6; } .tail, .waiting { --color: #e69f00; }
.queued { --color: #b4bcc6; } .pause { --color: var(--ink); } .failed { --color: #d1343c; }
</style>
)";

}  // namespace

std::string Element(std::string_view tag, std::string_view text) {
  return absl::StrCat("<", tag, ">", EscapeHtml(text), "</", tag, ">");
}

std::string Warning(std::string_view text) {
  return absl::StrCat("<p class=\"warning\">", EscapeHtml(text), "</p>\n");
}

std::string HtmlTable(const Table& table, Layout layout) {
  if (table.empty()) return "";
  std::string html = layout == Layout::kHeadedFigures ? "<table class=\"figures\">\n" : "<table>\n";
  for (size_t row = 0; row < table.size(); ++row) {
    html += "<tr>";
    for (size_t column = 0; column < table[row].size(); ++column) {
      const bool heading = column == 0 || (row == 0 && layout != Layout::kNamedValues);
      html += Element(heading ? "th" : "td", table[row][column]);
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string Legend(const KeyValues& entries) {
  std::string html = "<p class=\"legend\">";
  for (const auto& [style, text] : entries) {
    absl::StrAppend(&html, "<span><i class=\"", style, "\"></i>", EscapeHtml(text), "</span> ");
  }
  return html + "</p>\n";
}

std::string HtmlPage(std::string_view title, std::string_view body) {
  return absl::StrCat(kHead, Element("title", title), "</head><body>\n", Element("h1", title), body,
                      "</body></html>\n");
}

}  // namespace baton::bench

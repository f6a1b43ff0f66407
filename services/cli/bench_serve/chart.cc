#include "services/cli/bench_serve/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/numbers.h"

namespace baton::bench {
namespace {

// Margins around the plot, in pixels.
constexpr int kLeft = 72;
constexpr int kRight = 24;
constexpr int kTop = 20;
constexpr int kBottom = 44;

constexpr double kNarrowestBar = 1;

// 1, 2 or 5 times a power of ten, for at most six steps.
double TickStep(const Axis& axis) {
  const double least = std::max(axis.max / 6, axis.counts_rows ? 1 : 1e-4);
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const int multiple : {1, 2, 5}) {
    if (multiple * power >= least) return multiple * power;
  }
  return 10 * power;
}

double End(const Axis& axis) {
  const double step = TickStep(axis);
  return std::max(step, axis.counts_rows ? axis.max : std::ceil(axis.max / step) * step);
}

std::string TickLabel(double value) {
  return value >= 1000 ? WithCommas(std::llround(value)) : absl::StrCat(value);
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

Chart::Chart(int width, int height, const Axis& x, const Axis& y)
    : width_(width), height_(height), downwards_(y.counts_rows), x_max_(End(x)), y_max_(End(y)) {
  const int floor = height - kBottom;
  for (int i = 0; i * TickStep(x) <= x_max_ * 1.001; ++i) {
    const double value = i * TickStep(x);
    absl::StrAppendFormat(&body_, R"(<path class="grid" d="M%.1f %dV%d"/>)", X(value), kTop, floor);
    absl::StrAppendFormat(&body_, R"(<text x="%.1f" y="%d" text-anchor="middle">%s</text>)", X(value),
                          floor + 17, TickLabel(value));
  }
  for (int i = 0; i * TickStep(y) <= y_max_ * 1.001; ++i) {
    const double value = i * TickStep(y);
    absl::StrAppendFormat(&body_, R"(<path class="grid" d="M%d %.1fH%d"/>)", kLeft, Y(value), width - kRight);
    absl::StrAppendFormat(&body_, R"(<text x="%d" y="%.1f" text-anchor="end">%s</text>)", kLeft - 7,
                          Y(value) + 4, TickLabel(value));
  }
  absl::StrAppendFormat(&body_, R"(<text x="%d" y="%d" text-anchor="middle">%s</text>)",
                        (kLeft + width - kRight) / 2, height - 6, EscapeHtml(x.title));
  absl::StrAppendFormat(
      &body_, R"svg(<text transform="translate(13 %d) rotate(-90)" text-anchor="middle">%s</text>)svg",
      (kTop + floor) / 2, EscapeHtml(y.title));
}

double Chart::X(double value) const { return kLeft + value / x_max_ * (width_ - kLeft - kRight); }

double Chart::Y(double value) const {
  return kTop + (downwards_ ? value : y_max_ - value) / y_max_ * (height_ - kTop - kBottom);
}

void Chart::AddLine(std::span<const Position> positions, std::string_view style) {
  absl::StrAppendFormat(&body_, R"(<polyline class="%s" points=")", style);
  for (const Position& position : positions)
    absl::StrAppendFormat(&body_, "%.1f,%.1f ", X(position.x), Y(position.y));
  body_ += "\"/>\n";
}

void Chart::AddDot(Position position, std::string_view style, std::string_view tooltip) {
  absl::StrAppendFormat(&body_, R"(<circle class="%s" cx="%.1f" cy="%.1f" r="4"><title>%s</title></circle>)",
                        style, X(position.x), Y(position.y), EscapeHtml(tooltip));
}

void Chart::AddLabel(Position position, std::string_view text) {
  const bool leftwards = position.x > x_max_ / 5;
  absl::StrAppendFormat(&body_, R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)",
                        X(position.x) + (leftwards ? -5 : 5), Y(position.y) - 7, leftwards ? "end" : "start",
                        EscapeHtml(text));
}

void Chart::AddBar(Position from, Position to, std::string_view style) {
  absl::StrAppendFormat(&body_, R"(<rect class="%s" x="%.1f" y="%.2f" width="%.1f" height="%.2f"/>)", style,
                        X(from.x), std::min(Y(from.y), Y(to.y)), std::max(kNarrowestBar, X(to.x) - X(from.x)),
                        std::abs(Y(to.y) - Y(from.y)));
}

void Chart::BeginTooltip(std::string_view text) {
  absl::StrAppend(&body_, "<g><title>", EscapeHtml(text), "</title>");
}

void Chart::EndTooltip() { body_ += "</g>\n"; }

std::string Chart::Svg(std::string_view description) const {
  return absl::StrFormat("<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n%s</svg>\n", width_,
                         height_, EscapeHtml(description), body_);
}

}  // namespace baton::bench

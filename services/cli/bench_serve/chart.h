// A chart as inline SVG. The page's style sheet gives each class its look.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace baton::bench {

// Safe in an element or a quoted attribute.
std::string EscapeHtml(std::string_view text);

// From zero to at least `max`.
struct Axis {
  std::string title;
  double max = 0;
  bool counts_rows = false;  // Then it runs downwards, has whole numbers, and ends exactly at `max`.
};

struct Position {
  double x = 0;
  double y = 0;
};

// Positions are in the axes' units. Text is escaped here.
class Chart {
 public:
  Chart(int width, int height, const Axis& x, const Axis& y);

  void AddLine(std::span<const Position> positions, std::string_view style);
  void AddDot(Position position, std::string_view style, std::string_view tooltip);
  // Beside the position, on whichever side has room.
  void AddLabel(Position position, std::string_view text);
  // Wide enough to see, however short.
  void AddBar(Position from, Position to, std::string_view style);

  // What is added between these two shows the text under the pointer.
  void BeginTooltip(std::string_view text);
  void EndTooltip();

  std::string Svg(std::string_view description) const;

 private:
  double X(double value) const;
  double Y(double value) const;

  const int width_;
  const int height_;
  const bool downwards_;
  double x_max_ = 1;
  double y_max_ = 1;
  std::string body_;
};

}  // namespace baton::bench

#pragma once

#include <string>
#include <vector>

#include "base/statistics.h"

namespace shakedown {

// Text that stays text in HTML.
std::string Escaped(std::string_view text);

// These are inline SVG. A bar is full at `most`.
std::string IntervalBar(const Interval& interval, double most, bool wins);
std::string StackedBar(const std::vector<double>& parts, double most);
// The colour of a stacked bar's part.
std::string Key(size_t part);

struct Point {
  double x = 0;
  double y = 0;
  std::string name;
};

// Both axes start at zero, and the first point is the winner.
std::string Scatter(const std::vector<Point>& points, const char* x_name, const char* y_name,
                    bool diagonal);

}  // namespace shakedown

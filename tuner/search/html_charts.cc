#include "tuner/search/html_charts.h"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <cmath>

namespace shakedown {
namespace {

constexpr const char* kWinner = "#1a7f4b";
constexpr const char* kOther = "#7d93b2";
// Told apart with any common colour blindness.
constexpr std::array kParts = {"#0072b2", "#56b4e9", "#e69f00", "#cc79a7"};

std::string Rectangle(double from, double width, const char* colour) {
  return fmt::format(R"(<rect x="{:.2f}%" width="{:.2f}%" y="3" height="16" fill="{}"/>)",
                     100 * from, 100 * width, colour);
}

// A round step that reaches `most` in at most five.
double TickFor(double most) {
  const double power = std::pow(10, std::floor(std::log10(std::max(most, 1e-9) / 5)));
  for (const double times : {1, 2, 5}) {
    if (5 * times * power >= most) return times * power;
  }
  return 10 * power;
}

}  // namespace

std::string Escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    safe += c == '<'   ? "&lt;"
            : c == '>' ? "&gt;"
            : c == '&' ? "&amp;"
            : c == '"' ? "&quot;"
                       : std::string(1, c);
  }
  return safe;
}

std::string IntervalBar(const Interval& interval, double most, bool wins) {
  return fmt::format(
      R"(<svg height="22">{}<line x1="{:.2f}%" x2="{:.2f}%" y1="11" y2="11" stroke="#1c2430" stroke-width="2"/></svg>)",
      Rectangle(0, interval.mean / most, wins ? kWinner : kOther), 100 * interval.low / most,
      100 * interval.high / most);
}

std::string StackedBar(const std::vector<double>& parts, double most) {
  std::string svg = R"(<svg height="22">)";
  double from = 0;
  for (size_t i = 0; i < parts.size() && most > 0; from += parts[i++] / most)
    svg += Rectangle(from, parts[i] / most, kParts.at(i));
  return svg + "</svg>";
}

std::string Key(size_t part) {
  return fmt::format(R"(<span class=key style="background:{}"></span>)", kParts.at(part));
}

std::string Scatter(const std::vector<Point>& points, const char* x_name, const char* y_name,
                    bool diagonal) {
  double most_x = std::ranges::max(points, {}, &Point::x).x;
  double most_y = std::ranges::max(points, {}, &Point::y).y;
  if (diagonal) most_x = most_y = std::max(most_x, most_y);
  const double tick_x = TickFor(1.05 * most_x);
  const double tick_y = TickFor(1.05 * most_y);
  const auto across = [&](double x) { return 70 + 370 * x / (5 * tick_x); };
  const auto down = [&](double y) { return 250 - 240 * y / (5 * tick_y); };
  std::string svg = R"(<svg viewBox="0 0 470 295" role="img">)";
  for (int i = 0; i <= 5; ++i) {
    svg += fmt::format(
        R"(<path d="M{0:.1f} 10V250M70 {1:.1f}H440" stroke="#e2e6ec"/><text x="{0:.1f}" y="266" text-anchor="middle">{2:g}</text>)"
        R"(<text x="64" y="{1:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
        across(i * tick_x), down(i * tick_y), i * tick_x, i * tick_y);
  }
  svg += fmt::format(
      R"svg(<text x="255" y="288" text-anchor="middle">{}</text><text transform="translate(12 130) rotate(-90)" text-anchor="middle">{}</text>)svg",
      x_name, y_name);
  if (diagonal) svg += R"(<path d="M70 250L440 10" stroke="#505a68" stroke-dasharray="4"/>)";
  for (auto point = points.rbegin(); point != points.rend(); ++point) {
    svg += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="5" fill="{}" stroke="white"><title>{}</title></circle>)",
        across(point->x), down(point->y), &*point == points.data() ? kWinner : kOther,
        Escaped(point->name));
  }
  return svg + "</svg>";
}

}  // namespace shakedown

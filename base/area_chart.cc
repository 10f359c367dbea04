#include "base/area_chart.h"

#include <fmt/format.h>

#include <numeric>

#include "base/strings.h"

namespace shakedown {

TemplateData StackedAreas(const std::vector<std::vector<int64_t>>& points, int64_t most) {
  const auto down = [&](int64_t bytes) {
    return fmt::format("{:.2f}",
                       230 - 220 * static_cast<double>(bytes) / static_cast<double>(most));
  };
  TemplateData chart{.lists = {{"areas", {}}}};
  for (int64_t parts = points.empty() ? 0 : std::ssize(points[0]); parts > 0; --parts) {
    std::string path = "M80 230";
    for (size_t i = 0; i < points.size(); ++i) {
      path +=
          fmt::format("V{}H{:.2f}", down(std::reduce(points[i].begin(), points[i].begin() + parts)),
                      80 + 910.0 * static_cast<double>(i + 1) / static_cast<double>(points.size()));
    }
    chart.lists["areas"].push_back(
        {{{"path", path + "V230Z"}, {"part", std::to_string(parts - 1)}}});
  }
  for (int quarter = 0; quarter <= 4; ++quarter) {
    const int64_t bytes = most / 4 * quarter;
    chart.lists["ticks"].push_back({{{"y", down(bytes)}, {"label", FormatBytes(bytes)}}});
  }
  return chart;
}

}  // namespace shakedown

// Draws bytes over time as stacked areas, in the SVG of a page that is 1,000 units wide and 255
// high.

#pragma once

#include <cstdint>
#include <vector>

#include "base/html_template.h"

namespace shakedown {

// Each point lists its parts from the bottom up, and the axis ends at `most`. The result has the
// lists `areas` (path, part), in the order in which to draw them, and `ticks` (y, label).
TemplateData StackedAreas(const std::vector<std::vector<int64_t>>& points, int64_t most);

}  // namespace shakedown

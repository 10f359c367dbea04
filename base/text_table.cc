#include "base/text_table.h"

#include <fmt/format.h>

#include <algorithm>

namespace shakedown {

std::string Table(const std::vector<Strings>& rows, size_t words) {
  std::vector<size_t> widths(rows[0].size());
  for (const Strings& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Strings& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += i < words || i + 1 == row.size() ? fmt::format("{:<{}}  ", row[i], widths[i])
                                               : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    std::ranges::replace(line, '\n', ' ');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace shakedown

#include "base/suggestion.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace shakedown {
namespace {

constexpr size_t kLongestTyped = 64;
constexpr size_t kShortestPart = 3;

// The fewest letters to add, drop, change or swap with a neighbour.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& here = edits[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      here = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                       edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        here = std::min(here, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

bool IsPartOf(std::string_view part, std::string_view whole) {
  return part.size() >= kShortestPart && (whole.starts_with(part) || whole.ends_with(part));
}

}  // namespace

std::string Suggestion(std::string_view typed, const std::vector<std::string>& known,
                       std::string_view prefix) {
  if (typed.size() > kLongestTyped) return "";
  std::string word(typed);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t most_edits = std::max<size_t>(word.size() / 3, 1);
  const std::string* best = nullptr;
  size_t fewest = SIZE_MAX;
  for (const std::string& name : known) {
    const size_t edits = EditDistance(word, name);
    const bool close = (edits <= most_edits && edits < word.size()) || IsPartOf(word, name) ||
                       IsPartOf(name, word);
    if (!close || edits >= fewest) continue;
    best = &name;
    fewest = edits;
  }
  return best == nullptr ? "" : fmt::format("; did you mean {}{}?", prefix, *best);
}

}  // namespace shakedown

#include "tuner/strategy/strategy.h"

#include <map>
#include <set>

#include "comm/group_map.h"
#include "graph/strings.h"

namespace shakedown {

Strategy ParseStrategy(std::string_view text) {
  const std::map<std::string, std::string> only_value = {
      {"tp", "1"},           {"tp_mode", "1d"},     {"tp_depth", "1"},
      {"pp", "1"},           {"zero", "0"},         {"offload", "none"},
      {"recompute", "none"}, {"precision", "fp32"}, {"micro_batch", ""}};
  Strategy strategy;
  std::set<std::string> seen;
  for (const std::string& setting : Split(text, ',')) {
    if (setting.empty()) continue;
    const std::vector<std::string> sides = Split(setting, '=');
    Require(sides.size() == 2 && !sides[1].empty(), "'{}' is not of the form key=value, as in dp=2",
            setting);
    const std::string& key = sides[0];
    Require(seen.insert(key).second, "{} is given twice", key);
    if (key == "dp") {
      strategy.dp = ParseInt(sides[1]).value_or(0);
      Require(strategy.dp >= 1 && strategy.dp <= kMaxRanks,
              "dp must be a whole number from 1 to {}, not {}", kMaxRanks, sides[1]);
      continue;
    }
    Require(only_value.contains(key), "there is no strategy key '{}'", key);
    if (sides[1] != only_value.at(key)) {
      Fail(ErrorType::kUnimplemented, "{} is not supported yet; the only strategy is dp=N",
           setting);
    }
  }
  return strategy;
}

std::string ToString(const Strategy& strategy) { return fmt::format("dp={}", strategy.dp); }

}  // namespace shakedown

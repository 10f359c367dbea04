#include "tuner/search/space.h"

#include <algorithm>

#include "base/strings.h"

namespace shakedown {
namespace {

using TensorMode = Strategy::TensorMode;

Ints DivisorsOf(int64_t number) {
  Ints divisors;
  for (int64_t i = 1; i * i <= number; ++i) {
    if (number % i == 0) divisors.insert(divisors.end(), {i, number / i});
  }
  std::ranges::sort(divisors);
  divisors.erase(std::unique(divisors.begin(), divisors.end()), divisors.end());
  return divisors;
}

// Every way to lay out `tp` ranks. With a depth of one, 2.5D would be 2D again.
std::vector<Strategy> GridsOf(int64_t tp) {
  std::vector<Strategy> grids = {{.tp = tp}};
  for (int64_t side = 2; side * side <= tp; ++side) {
    if (side * side * side == tp) grids.push_back({.tp = tp, .tp_mode = TensorMode::k3d});
    if (tp % (side * side) != 0) continue;
    const int64_t depth = tp / (side * side);
    if (depth <= side)
      grids.push_back({.tp = tp,
                       .tp_mode = depth == 1 ? TensorMode::k2d : TensorMode::k25d,
                       .tp_depth = depth});
  }
  return grids;
}

// All at once, and the divisors that are at most half of the last one taken.
Ints MicroBatchesOf(int64_t share) {
  Ints sizes = {0};
  Ints divisors = DivisorsOf(share);
  for (int64_t last = share; !divisors.empty(); divisors.pop_back()) {
    if (2 * divisors.back() <= last) sizes.push_back(last = divisors.back());
  }
  return sizes;
}

}  // namespace

void Space::Restrict(std::string_view text) {
  for (const std::string& setting : Split(text, ',')) {
    if (setting.empty()) continue;
    const Strings sides = Split(setting, '=');
    Require(sides.size() == 2 && !sides[1].empty(),
            "'{}' is not of the form key=value:value, as in zero=0:1", setting);
    for (const std::string& value : Split(sides[1], ':')) {
      Strategy one;
      const std::string key = SetKey(one, sides[0] + "=" + value);
      Require(key != "precision", "the precision is fixed for a search; give it with --precision");
      if (std::ranges::count(only[key], ValueOf(one, key)) == 0)
        only[key].push_back(ValueOf(one, key));
    }
  }
}

std::vector<Strategy> Space::List() const {
  std::vector<Strategy> all;
  for (const int64_t pp : DivisorsOf(ranks)) {
    for (const int64_t tp : DivisorsOf(ranks / pp)) {
      for (Strategy strategy : GridsOf(tp)) {
        strategy.pp = pp;
        strategy.dp = ranks / pp / tp;
        strategy.precision = precision;
        all.push_back(strategy);
      }
    }
  }
  for (const std::string key : {"dp", "tp", "tp_mode", "tp_depth", "pp"}) {
    if (!only.contains(key)) continue;
    std::erase_if(all, [&](const Strategy& one) {
      return std::ranges::count(only.at(key), ValueOf(one, key)) == 0;
    });
  }
  const auto vary = [&](const std::string& key,
                        const std::function<Strings(const Strategy&)>& usual) {
    for (const Strategy& base : std::exchange(all, {})) {
      for (const std::string& value : only.contains(key) ? only.at(key) : usual(base)) {
        if (!value.empty()) SetKey(all.emplace_back(base), fmt::format("{}={}", key, value));
        if (value.empty()) all.push_back(base);
      }
    }
  };
  vary("zero", [](const Strategy& base) {
    return base.dp > 1 ? Strings{"0", "1", "2", "3"} : Strings{"0"};
  });
  vary("dp_shard", [&](const Strategy& base) {
    const int64_t in_node = devices_per_node / base.tp;
    return in_node > 1 && in_node < base.dp ? Strings{"", std::to_string(in_node)} : Strings{""};
  });
  std::erase_if(all, [](const Strategy& one) {
    return one.dp_shard > 0 && (one.zero == 0 || one.dp % one.dp_shard != 0);
  });
  vary("micro_batch", [&](const Strategy& base) {
    Strings sizes;
    for (const int64_t size : MicroBatchesOf(std::max<int64_t>(batch_size / base.dp, 1)))
      sizes.push_back(size == 0 ? "" : std::to_string(size));
    return sizes;
  });
  vary("recompute", [](const Strategy&) { return Strings{"none", "full"}; });
  vary("offload", [&](const Strategy&) {
    return offloads ? Strings{"none", "optimizer", "all"} : Strings{"none"};
  });
  // It changes the numbers, so it is searched only on request.
  vary("reduce_dtype", [](const Strategy&) { return Strings{"fp32"}; });
  return all;
}

}  // namespace shakedown

#include "tuner/parallel/strategy.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "base/strings.h"
#include "base/suggestion.h"
#include "comm/group_map.h"
#include "graph/attribute.h"

namespace shakedown {
namespace {

using TensorMode = Strategy::TensorMode;
using Pipeline = Strategy::Pipeline;

// How one key is parsed and printed.
struct Key {
  std::string name;
  std::function<void(Strategy&, const std::string&)> read;
  std::function<std::string(const Strategy&)> write;
};

Key Number(const char* name, int64_t Strategy::*member, int64_t least, int64_t most) {
  return {name,
          [=](Strategy& strategy, const std::string& text) {
            strategy.*member = ParseInt(text).value_or(-1);
            Require(strategy.*member >= least && strategy.*member <= most,
                    "{} must be a whole number from {} to {}, not {}", name, least, most, text);
          },
          [=](const Strategy& strategy) { return std::to_string(strategy.*member); }};
}

template <typename T>
Key Choice(const char* name, T Strategy::*member, const Strings& words,
           const std::vector<T>& values) {
  return {name,
          [=](Strategy& strategy, const std::string& text) {
            const auto found = std::ranges::find(words, text);
            Require(found != words.end(), "{} must be one of {}, not {}{}", name, Join(words), text,
                    Suggestion(text, words));
            strategy.*member = values[found - words.begin()];
          },
          [=](const Strategy& strategy) {
            return words[std::ranges::find(values, strategy.*member) - values.begin()];
          }};
}

Key Recompute() {
  using enum Recomputation::Kind;
  const std::map<std::string, Recomputation> words = {{"none", {}},
                                                      {"selective", {kSelective}},
                                                      {"auto", {kAuto}},
                                                      {"full", Strategy::kFullRecomputation}};
  return {"recompute",
          [=](Strategy& strategy, const std::string& text) {
            const int64_t segments = ParseInt(text).value_or(-1);
            Require(segments >= 0 || words.contains(text),
                    "recompute must be none, selective, auto, full or a number of segments, not {}",
                    text);
            strategy.recompute = segments < 0
                                     ? words.at(text)
                                     : Recomputation{segments > 0 ? kSegments : kNone,
                                                     std::min<int64_t>(segments, INT32_MAX)};
          },
          [=](const Strategy& strategy) {
            for (const auto& [word, meaning] : words) {
              if (meaning == strategy.recompute) return word;
            }
            return std::to_string(strategy.recompute.segments);
          }};
}

Key ExpertCapacity() {
  return {"ep_capacity",
          [](Strategy& strategy, const std::string& text) {
            strategy.ep_capacity = ParseReal(text).value_or(-1);
            Require(strategy.ep_capacity == 0 ||
                        (strategy.ep_capacity >= 1 && strategy.ep_capacity <= kMaxRanks),
                    "ep_capacity must be a factor from 1 to {}, or 0 for the worst case, not {}",
                    kMaxRanks, text);
          },
          [](const Strategy& strategy) { return fmt::format("{}", strategy.ep_capacity); }};
}

const std::vector<Key>& Keys() {
  static const std::vector<Key> keys = {
      Number("dp", &Strategy::dp, 1, kMaxRanks),
      Number("tp", &Strategy::tp, 1, kMaxRanks),
      Choice("tp_mode", &Strategy::tp_mode, {"1d", "2d", "2.5d", "3d"},
             {TensorMode::k1d, TensorMode::k2d, TensorMode::k25d, TensorMode::k3d}),
      Number("tp_depth", &Strategy::tp_depth, 1, kMaxRanks),
      Number("sp", &Strategy::sp, 0, 1),
      Number("cp", &Strategy::cp, 1, kMaxRanks),
      Choice("cp_mode", &Strategy::cp_mode, {"all_gather", "ring", "ulysses"},
             {ContextMode::kAllGather, ContextMode::kRing, ContextMode::kUlysses}),
      Number("ep", &Strategy::ep, 1, kMaxRanks),
      ExpertCapacity(),
      Number("pp", &Strategy::pp, 1, kMaxRanks),
      Choice("schedule", &Strategy::schedule, {"1f1b", "interleaved", "zero_bubble"},
             {Pipeline::k1f1b, Pipeline::kInterleaved, Pipeline::kZeroBubble}),
      Number("vpp", &Strategy::vpp, 1, kMaxRanks),
      Number("zero", &Strategy::zero, 0, 3),
      Number("dp_shard", &Strategy::dp_shard, 0, kMaxRanks),
      Choice("offload", &Strategy::offload, {"none", "optimizer", "all"},
             {Offload::kNone, Offload::kOptimizer, Offload::kAll}),
      Number("micro_batch", &Strategy::micro_batch, 1, INT32_MAX),
      Recompute(),
      Choice("precision", &Strategy::precision, {"fp32", "bf16", "fp16"},
             {DType::kFloat32, DType::kBFloat16, DType::kFloat16}),
      Choice("reduce_dtype", &Strategy::reduce_dtype, {"fp32", "bf16"},
             {DType::kFloat32, DType::kBFloat16})};
  return keys;
}

const Key& KeyNamed(std::string_view name) {
  Strings names;
  for (const Key& key : Keys()) {
    if (key.name == name) return key;
    names.push_back(key.name);
  }
  Fail(ErrorType::kInvalidArgument, "there is no strategy key '{}'; there are {}{}", name,
       Join(names), Suggestion(name, names));
}

void CheckGrid(const Strategy& s) {
  Require(s.tp_depth == 1 || s.tp_mode == TensorMode::k25d, "tp_depth goes only with tp_mode=2.5d");
  const int64_t side = s.side();
  if (s.tp_mode == TensorMode::k3d) {
    Require(side * side * side == s.tp, "tp_mode=3d needs a cube of ranks, and tp {} is not one",
            s.tp);
  } else if (s.tp_mode == TensorMode::k2d) {
    Require(side * side == s.tp, "tp_mode=2d needs a square of ranks, and tp {} is not one", s.tp);
  } else if (s.tp_mode == TensorMode::k25d) {
    Require(s.tp_depth * side * side == s.tp,
            "tp_mode=2.5d needs tp_depth squares of ranks, and tp {} is not {} times a square",
            s.tp, s.tp_depth);
  }
}

}  // namespace

int64_t Strategy::side() const {
  if (tp_mode == TensorMode::k1d) return tp;
  const double layer = static_cast<double>(tp) / static_cast<double>(tp_depth);
  return std::llround(tp_mode == TensorMode::k3d ? std::cbrt(layer) : std::sqrt(layer));
}

void CheckKeys(const Strategy& s) {
  Require(s.dp * s.tp * s.pp <= kMaxRanks / s.cp,
          "dp {}{} x tp {} x pp {} is past the limit of {} ranks", s.dp,
          s.cp > 1 ? fmt::format(" x cp {}", s.cp) : "", s.tp, s.pp, kMaxRanks);
  CheckGrid(s);
  Require(s.dp_shard == 0 || s.zero > 0,
          "dp_shard says where ZeRO shards, so it needs zero=1, 2 or 3");
  Require(s.dp % s.zero_group() == 0, "dp {} is not divisible by dp_shard {}", s.dp, s.dp_shard);
  Require(s.reduce_dtype == DType::kFloat32 || s.precision == DType::kBFloat16,
          "reduce_dtype=bf16 goes only with precision=bf16");
  Require(s.sp == 0 || (s.tp > 1 && s.tp_mode == TensorMode::k1d),
          "sp=1 shards the tokens over the ranks of 1D tensor parallelism, so it needs tp above 1 "
          "and tp_mode=1d");
  Require(s.cp > 1 || s.cp_mode == ContextMode::kAllGather, "cp_mode needs cp above 1");
  Require(s.zero_group() * s.cp % s.ep == 0,
          "ep {} regroups the {} {} x cp {} ranks, and must divide their number", s.ep,
          s.dp_shard > 0 ? "dp_shard" : "dp", s.zero_group(), s.cp);
  Require(s.ep > 1 || s.ep_capacity == 0, "ep_capacity needs ep above 1");
  Require(s.pp > 1 || (s.schedule == Pipeline::k1f1b && s.vpp == 1),
          "schedule and vpp need pp above 1");
  Require(s.schedule != Pipeline::k1f1b || s.vpp == 1,
          "vpp {} needs schedule=interleaved or schedule=zero_bubble", s.vpp);
  Require(s.schedule != Pipeline::kInterleaved || s.vpp > 1,
          "schedule=interleaved needs vpp above 1");
  Require(s.pp * s.vpp <= kMaxRanks, "pp {} x vpp {} is past the limit of {} stages", s.pp, s.vpp,
          kMaxRanks);
}

std::string SetKey(Strategy& strategy, std::string setting) {
  for (char& c : setting) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  Strings sides = Split(setting, '=');
  Require(sides.size() == 2 && !sides[1].empty(), "'{}' is not of the form key=value, as in dp=2",
          setting);
  std::ranges::replace(sides[0], '-', '_');
  KeyNamed(sides[0]).read(strategy, sides[1]);
  return sides[0];
}

std::string ValueOf(const Strategy& strategy, std::string_view key) {
  return KeyNamed(key).write(strategy);
}

Strategy ParseStrategy(std::string_view text) {
  Strategy strategy;
  std::set<std::string> seen;
  for (const std::string& setting : Split(text, ',')) {
    if (setting.empty()) continue;
    const std::string key = SetKey(strategy, setting);
    Require(seen.insert(key).second, "{} is given twice", key);
  }
  if (strategy.vpp > 1 && !seen.contains("schedule")) strategy.schedule = Pipeline::kInterleaved;
  if (strategy.schedule == Pipeline::kInterleaved && !seen.contains("vpp")) strategy.vpp = 2;
  CheckKeys(strategy);
  return strategy;
}

std::string ToString(const Strategy& strategy) {
  Strings settings;
  for (const Key& key : Keys()) {
    const std::string value = key.write(strategy);
    if (settings.empty() || value != key.write({})) settings.push_back(key.name + "=" + value);
  }
  return Join(settings, ",");
}

}  // namespace shakedown

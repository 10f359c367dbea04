#include "ops/shape/tile.h"

#include <algorithm>

#include "ops/common/broadcast.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

void InferTile(Inference& op) {
  op.Set("Out", {op.Type("X").dtype, Tiling::Of(op, op.Dims("X")).result});
}

void TileGradient(GradientBuilder& g) {
  const Tiling tiling = Tiling::Of(g, g.Dims("X"));
  const ValueId copies = Reshaped(g.builder(), g.Grad("Out"), tiling.to);
  g.Set("X", Reshaped(g.builder(), SumTo(g.builder(), copies, tiling.from), g.Dims("X")));
}

ShardingRule TileSharding(const OpView& op) {
  const Shape padded = PadShape(op.Dims("X"), op.Rank("Out"));
  std::string letters = Letters(op.Rank("Out"));
  for (size_t i = 0; i < letters.size(); ++i) {
    if (padded[i] != op.Dims("Out")[i] || padded[i] == 1) letters[i] = '.';
  }
  return {.of_slot = {{"X", letters.substr(op.Rank("Out") - op.Rank("X"))}, {"Out", letters}},
          .linear = true};
}

OpDef Tile(std::string name, const char* tensor, const std::string& attribute) {
  return {.name = std::move(name),
          .inputs = {"X", Slot(attribute + "_tensor").Overrides(attribute),
                     Slot(tensor).Overrides(attribute)},
          .outputs = {"Out"},
          .defaults = {{attribute, Ints()}},
          .infer = InferTile,
          .gradient = TileGradient,
          .sharding = TileSharding,
          .traits = {Trait::kDataMovement}};
}

}  // namespace

Tiling Tiling::Of(const AttributeView& op, const Shape& x) {
  const Ints& given =
      op.IntList(op.attributes().contains("repeat_times") ? "repeat_times" : "expand_times");
  Require(given.size() <= kMaxRank, "it repeats more than the limit of {} dimensions", kMaxRank);
  const auto rank = static_cast<int>(std::max(given.size(), x.size()));
  const Ints repeats = PadShape(given, rank);
  const Shape sizes = PadShape(x, rank);
  Tiling tiling;
  const auto add = [&](int64_t read, int64_t written) {
    if (written == 1) return;
    tiling.from.push_back(read);
    tiling.to.push_back(written);
  };
  for (int dim = 0; dim < rank; ++dim) {
    Require(repeats[dim] > 0, "it cannot repeat {} times", repeats[dim]);
    tiling.result.push_back(Elements(Shape{repeats[dim], sizes[dim]}));
    add(1, repeats[dim]);
    add(sizes[dim], sizes[dim]);
  }
  if (tiling.to.size() > kMaxRank) {
    Fail(ErrorType::kUnimplemented, "more than {} sizes and repeats above 1 are not supported",
         kMaxRank);
  }
  return tiling;
}

// `expand` is the name in Paddle 1.
void DefineTile(OpRegistry& ops) {
  ops.Add(Tile("tile", "RepeatTimes", "repeat_times"));
  ops.Add(Tile("expand", "ExpandTimes", "expand_times"));
}

}  // namespace shakedown

#include "ops/fusion/loop.h"

#include <algorithm>
#include <cstring>

namespace shakedown {

namespace {

static_assert(std::is_trivially_copyable_v<LoopNode>);

// Each type is its code, its rank and its dimensions.
void InferFusion(Inference& op) {
  const Ints& words = op.IntList("types");
  int64_t position = 0;
  for (auto word = words.begin(); word != words.end(); word += 2 + word[1]) {
    op.Set(position++ < op.Int("stored") ? "Out" : "Shapes",
           {DTypeOfCode(word[0]), Shape(word + 2, word + 2 + word[1])});
  }
}

OpDef MakeFusionDef(bool draws) {
  const OpDef def{
      .name = "fusion",
      .inputs = {Slot("Donated").Variadic().Optional(), Slot("X").Variadic().Optional()},
      .outputs = {Slot("Out").Variadic(), Slot("Shapes").Variadic().Optional().ShapeOnly()},
      .defaults = FusionAttributes({}, {}, 0, {}),
      .infer = InferFusion,
      .overwrites = {{"Out", "Donated"}},
      .random = draws};
  OpRegistry registry;
  registry.Add(def);
  return registry.Get(def.name);
}

}  // namespace

Loop Loop::Of(const OpView& op) {
  const auto& bytes = op.Dense("nodes")->bytes;
  Loop loop{op.Int("size"), op.Int("columns"),
            std::vector<LoopNode>(bytes.size() / sizeof(LoopNode))};
  std::memcpy(static_cast<void*>(loop.nodes.data()), bytes.data(), bytes.size());
  return loop;
}

int Loop::Count(LoopNode::Kind kind) const {
  return static_cast<int>(std::ranges::count(nodes, kind, &LoopNode::kind));
}

int32_t Loop::Add(const LoopNode& node) {
  const auto position = static_cast<int32_t>(std::ranges::find(nodes, node) - nodes.begin());
  if (position == std::ssize(nodes)) nodes.push_back(node);
  return position;
}

const OpDef& FusionDef(bool draws) {
  static const std::array defs = {MakeFusionDef(false), MakeFusionDef(true)};
  return defs.at(draws ? 1 : 0);
}

Attributes FusionAttributes(const Loop& loop, const std::vector<TensorType>& types, int64_t stored,
                            Strings members) {
  const auto bytes = std::as_bytes(std::span(loop.nodes));
  HostTensor nodes({DType::kUint8, {std::ssize(bytes)}});
  std::ranges::copy(bytes, nodes.bytes.begin());
  Ints words;
  for (const TensorType& type : types) {
    words.insert(words.end(), {Code(type.dtype), type.rank()});
    words.insert(words.end(), type.shape.begin(), type.shape.end());
  }
  Attributes attributes = {{"size", loop.size}, {"columns", loop.columns}, {"stored", stored}};
  attributes.emplace("nodes", Constant(std::move(nodes)));
  attributes.emplace("types", std::move(words));
  attributes.emplace("members", std::move(members));
  return attributes;
}

std::pair<const char*, int> SlotOf(const OpView& op, const LoopNode& node) {
  if (node.writes()) return {"Out", node.tensor};
  const int donated = op.Count("Donated");
  if (node.tensor < donated) return {"Donated", node.tensor};
  return {"X", node.tensor - donated};
}

}  // namespace shakedown

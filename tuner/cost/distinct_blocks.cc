#include "tuner/cost/distinct_blocks.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"

namespace shakedown {
namespace {

// What a block does to its activations: each op with its attributes, and as text the types that it
// reads and which of those need a gradient.
struct Fingerprint {
  std::string text;
  std::vector<Attributes> attributes;

  bool operator==(const Fingerprint&) const = default;
};

// Pairs each activation that leaves a block with one of its type that enters it. Empty if the two
// sets differ in their types.
std::optional<std::map<ValueId, ValueId>> PassThrough(const Program& program, Values entering,
                                                      const Values& leaving) {
  Values made;
  for (const ValueId value : leaving) {
    if (std::erase(entering, value) == 0) made.push_back(value);
  }
  std::map<ValueId, ValueId> pairs;
  for (const ValueId value : made) {
    const auto same = std::ranges::find(entering, program.type(value),
                                        [&](ValueId other) { return program.type(other); });
    if (same == entering.end()) return std::nullopt;
    pairs[value] = *same;
    entering.erase(same);
  }
  return entering.empty() ? std::optional(pairs) : std::nullopt;
}

}  // namespace

DistinctBlocks::DistinctBlocks(const Model& model, const OpRegistry& registry)
    : model_(model), blocks_(Blocks::Of(model.forward, 1)) {
  const std::vector<Values> alive = AliveBefore(model.forward, blocks_.starts);
  SortIntoKinds(alive);
  BuildSmallModel(alive, registry);
}

int DistinctBlocks::EndOf(int block) const {
  return block + 1 < blocks_.size() ? blocks_.starts[block + 1]
                                    : static_cast<int>(model_.forward.ops.size());
}

void DistinctBlocks::SortIntoKinds(const std::vector<Values>& alive) {
  const Program& forward = model_.forward;
  const std::vector<bool> activations = Activations(forward);
  Values trainable;
  for (const State& state : forward.state) {
    if (forward.IsTrainable(state)) trainable.push_back(state.in);
  }
  const std::vector<bool> trained = Downstream(forward, trainable);
  std::unordered_multimap<std::string, std::pair<Fingerprint, int>> known;
  for (int block = 0; block < blocks_.size(); ++block) {
    Fingerprint print;
    for (int index = blocks_.starts[block]; index < EndOf(block); ++index) {
      const Op& op = forward.ops[index];
      if (!activations[Flatten(op.outputs).front()]) continue;
      print.text += op.def->name;
      for (const ValueId input : AllInputs(op))
        print.text += ToString(forward.type(input)) + (trained[input] ? "+" : "");
      print.attributes.emplace_back(op.attributes).erase("random_id");
    }
    // A saved optimizer names every parameter, so it needs all the blocks.
    const bool may_go = !model_.update && block + 1 < blocks_.size() &&
                        PassThrough(forward, alive[block], alive[block + 1]);
    const auto [begin, end] = known.equal_range(print.text);
    const auto same =
        std::find_if(begin, end, [&](const auto& entry) { return entry.second.first == print; });
    repeats_.push_back(may_go && same != end);
    kind_of_.push_back(repeats_.back() ? same->second.second : kinds_++);
    if (same == end) known.insert({print.text, {print, kind_of_.back()}});
  }
}

void DistinctBlocks::BuildSmallModel(const std::vector<Values>& alive, const OpRegistry& registry) {
  const Program& forward = model_.forward;
  Rewriter rewriter(registry, forward);
  int block = 0;
  int stage = 0;
  Values roots;
  const Program bypassed = rewriter.Run([&](const Op& op) {
    if (&op - forward.ops.data() == EndOf(block)) {
      for (const auto& [leaving, entering] :
           repeats_[block] ? *PassThrough(forward, alive[block], alive[block + 1])
                           : std::map<ValueId, ValueId>())
        rewriter.Alias(leaving, rewriter.Mapped(entering));
      if (!repeats_[++block]) stage = kind_of_[block];
    }
    rewriter.builder().SetStage(stage);
    rewriter.Copy(op);
    if (!repeats_[block]) roots.push_back(rewriter.Mapped(Flatten(op.outputs).front()));
  });
  small_ = {.forward = Subprogram(bypassed, NeededOps(bypassed, roots), bypassed.outputs),
            .update = model_.update,
            .batch_size = model_.batch_size,
            .trains = model_.trains};
}

std::vector<DistinctBlocks::Stage> DistinctBlocks::Stages(int ranks, int chunks) const {
  const Program& forward = model_.forward;
  const std::vector<int> first_ops = FirstOpsOfStages(forward, int64_t{ranks} * chunks);
  std::vector<bool> is_parameter(forward.values.size());
  for (const State& state : forward.state) {
    if (state.is_parameter) is_parameter[state.in] = true;
  }
  std::vector<Stage> stages(first_ops.size());
  std::set<std::pair<int, ValueId>> held;
  for (int block = 0, stage = -1; block < blocks_.size(); ++block) {
    // By stage: the cost of its ops in this block, and the elements of their new parameters.
    std::map<int, std::pair<double, double>> parts;
    std::set<ValueId> own;
    double elements = 0;
    for (int index = blocks_.starts[block]; index < EndOf(block); ++index) {
      if (stage + 1 < std::ssize(first_ops) && first_ops[stage + 1] == index)
        stages[++stage].first_kind = kind_of_[block];
      const bool is_whole =
          (stage + 1 == std::ssize(first_ops) || first_ops[stage + 1] >= EndOf(block)) &&
          first_ops[stage] <= blocks_.starts[block];
      parts[stage].first = is_whole ? blocks_.costs[block]
                                    : parts[stage].first + RoughCost({forward, forward.ops[index]});
      for (const Values& slot : forward.ops[index].inputs) {
        for (const ValueId input : slot) {
          if (!is_parameter[input]) continue;
          const auto size = static_cast<double>(forward.type(input).elements());
          if (own.insert(input).second) elements += size;
          if (held.insert({stage % ranks, input}).second) parts[stage].second += size;
        }
      }
    }
    for (const auto& [holder, part] : parts) {
      std::vector<Portion>& portions = stages[holder].portions;
      auto portion = std::ranges::find(portions, kind_of_[block], &Portion::kind);
      if (portion == portions.end()) portion = portions.insert(portion, {kind_of_[block]});
      portion->blocks += parts.size() == 1 ? 1 : part.first / blocks_.costs[block];
      portion->parameters += elements == 0 ? 0 : part.second / elements;
    }
  }
  return stages;
}

}  // namespace shakedown

#include "tuner/parallel/recompute_choices.h"

#include <cmath>
#include <numeric>
#include <unordered_map>

#include "base/strings.h"
#include "ops/fusion/fusion.h"
#include "tuner/parallel/pipeline_schedules.h"

namespace shakedown {
namespace {

// A link moves a byte in about the time in which a device moves this many in its own memory.
constexpr double kCostOfCommunication = 10;
// Every number of segments up to this is tried, and beyond it only those of equal numbers of
// blocks.
constexpr int kMostSegmentsTried = 64;
// More segments must promise at most this share of the memory, which covers the error of the
// promise.
constexpr double kClearGain = 0.96;

double BytesOf(const Program& program, ValueId value) {
  return static_cast<double>(program.type(value).bytes());
}

bool IsSequenceGather(const OpView& op, const ParallelPlan& plan) {
  return op.Is(Trait::kReshard) && op.Int("split") < 0 &&
         std::ranges::any_of(plan.partitioning, [&](const AxisSharding& axis) {
           return axis.weights && axis.weights->sequence_parallel_samples &&
                  axis.group_id == op.Int("ring_id");
         });
}

Values ReadByBackward(const Program& step) {
  Values read;
  for (const Op& op : step.ops) {
    if (op.role == Role::kBackward) std::ranges::copy(DataInputs(op), std::back_inserter(read));
  }
  return read;
}

}  // namespace

void RecomputeChoices::Work::Add(const OpView& op) {
  if (op.Is(Trait::kCollective)) {
    collectives += kCostOfCommunication * RoughCost(op);
  } else {
    (op.Is(Trait::kAttention)     ? attention
     : op.Is(Trait::kContraction) ? matmuls
                                  : others) += RoughCost(op);
  }
}

RecomputeChoices::RecomputeChoices(const Program& step, const BlockBoundaries& boundaries,
                                   const ParallelPlan& plan)
    : step_(step),
      plan_(plan),
      in_flight_(plan.rank_of_stage.size(), 1),
      activations_(Activations(step)),
      enters_stage_(step.values.size()),
      enters_block_(step.values.size()),
      gathered_(step.values.size()),
      cheap_(step.values.size()) {
  if (plan.pipeline_ranks() > 1) {
    const int64_t enough =
        RoundUp(4 * int64_t{plan.pipeline_ranks()}, 3 * plan.micro_batches_per_round);
    const std::vector<Schedule> schedules = plan.schedules(std::min(plan.micro_batches(), enough));
    in_flight_ = InFlightByStage(schedules);
    last_stage_defers_ =
        std::ranges::count(schedules.back(), Action::Kind::kBackwardWeight, &Action::kind) > 0;
  }
  FindBlocks(boundaries);
  if (plan.recomputation.kind == Recomputation::Kind::kNone) return;
  FindCheapValues();
  for (const Level level : {kNothing, kCheapOps, kAllButAttention, kEverything}) Measure(level);
  BuildLadders();
}

// A block starts after the op that gives the last of its inputs.
void RecomputeChoices::FindBlocks(const BlockBoundaries& boundaries) {
  std::unordered_map<std::string_view, std::vector<std::pair<ValueId, int>>> versions;
  for (int index = 0; index < std::ssize(step_.ops); ++index) {
    const OpView op(step_, step_.ops[index]);
    if (op.op().role != Role::kForward) continue;
    const bool gathers = IsSequenceGather(op, plan_) || ((op.def().view || op.Is(Trait::kCast)) &&
                                                         gathered_[op.op().inputs[0][0]]);
    for (const ValueId output : Flatten(op.op().outputs)) {
      versions[step_.name(output)].emplace_back(output, index);
      enters_stage_[output] = boundaries.stage_inputs.contains(step_.name(output));
      gathered_[output] = gathers && activations_[output] && !enters_stage_[output];
    }
  }
  for (const BlockBoundaries::Block& block : boundaries.blocks) {
    BlockFacts& facts = blocks_.emplace_back(BlockFacts{block.stage});
    for (const auto& [name, version] : block.inputs) {
      if (version >= std::ssize(versions[name])) continue;
      const auto [value, producer] = versions[name][version];
      facts.inputs.push_back(value);
      if (!enters_block_[value]) facts.input_bytes += BytesOf(step_, value);
      enters_block_[value] = true;
      if (producer >= std::ssize(block_of_))
        block_of_.resize(producer + 1, static_cast<int>(blocks_.size()) - 2);
    }
  }
  block_of_.resize(step_.ops.size(), static_cast<int>(blocks_.size()) - 1);

  // With several micro-batches the gradients are there all the time, so they move no peak.
  double share = plan_.micro_batches() > 1 ? 0 : 1;
  for (const ParameterSharding& axis : plan_.parameter_sharding)
    share /= axis.of_dense ? static_cast<double>(axis.size) : 1;
  for (size_t index = 0; index < step_.ops.size(); ++index) {
    const Op& op = step_.ops[index];
    if (op.Is(Trait::kParameterUse) && !step_.values[op.inputs[0][0]].stop_gradient)
      blocks_[block_of_[index]].gradient_bytes += share * BytesOf(step_, op.outputs[0][0]);
  }
}

// A value is cheap if ops that neither contract nor communicate give it from values that the
// backward pass keeps anyway. So dropping it never keeps another.
void RecomputeChoices::FindCheapValues() {
  std::vector<bool> available(step_.values.size());
  for (const ValueId value : ReadByBackward(step_)) available[value] = true;
  for (auto op = step_.ops.rbegin(); op != step_.ops.rend(); ++op) {
    if (op->role != Role::kForward || IsConditional(*op)) continue;
    const ValueId result = op->outputs[0][0];
    if (available[result] && !enters_stage_[result] && (op->def->view || gathered_[result]))
      available[op->inputs[0][0]] = true;
  }
  for (const Op& op : step_.ops) {
    if (op.role != Role::kForward || IsConditional(op)) continue;
    const bool is_costly =
        op.Is(Trait::kContraction) || op.Is(Trait::kCollective) || op.Is(Trait::kEmbedding);
    if (is_costly || !std::ranges::all_of(DataInputs(op), [&](ValueId input) {
          return available[input] || !activations_[input];
        }))
      continue;
    for (const ValueId output : Flatten(op.outputs)) {
      if (activations_[output] && !enters_block_[output] && !enters_stage_[output])
        cheap_[output] = available[output] = true;
    }
  }
}

void RecomputeChoices::Measure(Level level) {
  const std::vector<bool> dropped =
      Dropped({std::vector(blocks_.size(), level), std::vector(blocks_.size(), true)});
  std::vector<bool> needed(step_.values.size());
  for (const ValueId value : ReadByBackward(step_)) needed[value] = true;
  for (auto index = std::ssize(step_.ops) - 1; index >= 0; --index) {
    const Op& op = step_.ops[index];
    if (op.role != Role::kForward) continue;
    BlockFacts& block = blocks_[block_of_[index]];
    if (level == kNothing && activations_[op.outputs[0][0]]) block.forward.Add({step_, op});
    bool runs_again = false;
    for (const ValueId output : Flatten(op.outputs)) {
      if (!needed[output] || !activations_[output] || enters_block_[output] ||
          enters_stage_[output])
        continue;
      runs_again = runs_again || dropped[output] || op.def->view;
      if (dropped[output] || op.def->view) continue;
      // The fused loss head keeps only a chunk of its logits.
      const double most = op.Is(Trait::kCrossEntropy)
                              ? static_cast<double>(FusionOptions().most_logit_bytes)
                              : INFINITY;
      block.saved_bytes[level] += std::min(BytesOf(step_, output), most);
    }
    if (!runs_again) continue;
    for (const ValueId input : DataInputs(op)) needed[input] = true;
    block.recomputed[level].Add({step_, op});
  }
}

void RecomputeChoices::BuildLadders() {
  ladders_.resize(plan_.pipeline_ranks());
  for (int index = 0; index + 1 < std::ssize(blocks_); ++index) {
    const BlockFacts& block = blocks_[index];
    double cost_per_byte = 0;
    Level before = kNothing;
    for (const Level level : {kCheapOps, kAllButAttention, kEverything}) {
      const double bytes = (block.saved_bytes[before] - block.saved_bytes[level]) *
                           static_cast<double>(in_flight_[block.stage]);
      if (bytes <= 0) continue;
      cost_per_byte =
          std::max(cost_per_byte,
                   (block.recomputed[level].total() - block.recomputed[before].total()) / bytes);
      ladders_[plan_.rank_of_stage[block.stage]].push_back({index, level, cost_per_byte, bytes});
      before = level;
    }
  }
  for (std::vector<Rung>& ladder : ladders_)
    std::ranges::stable_sort(ladder, {}, &Rung::cost_per_byte);
}

// The backward pass needs the last block's activations at once, so they are always kept.
RecomputeChoices::Choice RecomputeChoices::Uniform(Level level) const {
  Choice choice{std::vector(blocks_.size(), level), std::vector(blocks_.size(), true)};
  choice.levels.back() = kNothing;
  return choice;
}

// The most bytes that a stage holds while its backward pass goes through these segments.
double RecomputeChoices::PeakOf(const std::vector<int>& firsts, int end) const {
  double checkpoints = 0;
  for (const int first : firsts) checkpoints += blocks_[first].input_bytes;
  double held = checkpoints * static_cast<double>(in_flight_[blocks_[end - 1].stage]);
  double peak = 0;
  for (auto first = firsts.rbegin(); first != firsts.rend(); end = *first++) {
    double segment = 0;
    for (int block = *first; block < end; ++block)
      segment +=
          blocks_[block].saved_bytes[kNothing] + (block > *first ? blocks_[block].input_bytes : 0);
    for (int block = end - 1; block >= *first; --block) {
      held += blocks_[block].gradient_bytes;
      peak = std::max(peak, held + segment);
      segment -= blocks_[block].saved_bytes[kNothing] + blocks_[block].input_bytes;
    }
    held -= blocks_[*first].input_bytes;
  }
  return peak;
}

// More segments keep more inputs, so past some number they would need more memory, not less.
void RecomputeChoices::CutIntoSegments(int stage, int64_t most, Choice& choice) const {
  const auto begin = static_cast<int>(
      std::ranges::lower_bound(blocks_, stage, {}, &BlockFacts::stage) - blocks_.begin());
  const auto end = static_cast<int>(
      std::ranges::upper_bound(blocks_, stage, {}, &BlockFacts::stage) - blocks_.begin());
  Blocks by_bytes;
  for (const BlockFacts& block : blocks_)
    by_bytes.costs.push_back(1 + block.saved_bytes[kNothing] + block.input_bytes);
  std::vector<int> best;
  double least = INFINITY;
  const int blocks = end - begin;
  for (int count = 1; count <= std::min<int64_t>(most, blocks); ++count) {
    if (count > kMostSegmentsTried && CeilDiv(blocks, CeilDiv(blocks, count)) != count) continue;
    std::vector<int> firsts = by_bytes.Balance(begin, end, count);
    if (const double peak = PeakOf(firsts, end); peak <= least * (count > 2 ? kClearGain : 1)) {
      least = peak;
      best = std::move(firsts);
    }
  }
  for (int block = begin; block < end; ++block) {
    choice.levels[block] =
        end == std::ssize(blocks_) && block >= best.back() ? kNothing : kEverything;
    choice.keeps_input[block] = std::ranges::binary_search(best, block);
  }
}

RecomputeChoices::Choice RecomputeChoices::For(const Recomputation& recomputation) const {
  Choice choice =
      Uniform(recomputation.kind == Recomputation::Kind::kSelective ? kCheapOps : kNothing);
  for (int stage = 0;
       recomputation.kind == Recomputation::Kind::kSegments && stage < std::ssize(in_flight_);
       ++stage)
    CutIntoSegments(stage, recomputation.segments, choice);
  // Its deferred weight gradients would hold the cheap values for longer than it does without
  // recomputation.
  for (size_t block = 0; last_stage_defers_ && block < blocks_.size(); ++block) {
    if (choice.levels[block] == kCheapOps && blocks_[block].stage == blocks_.back().stage)
      choice.levels[block] = kNothing;
  }
  return choice;
}

std::vector<double> RecomputeChoices::SavingsOf(int rank) const {
  std::vector<double> savings = {0};
  for (const Rung& rung : ladders_[rank]) savings.push_back(savings.back() + rung.bytes);
  savings.push_back(savings.back() + 1);
  return savings;
}

RecomputeChoices::Choice RecomputeChoices::OnRungs(const std::vector<int>& rungs) const {
  Choice choice = Uniform(kNothing);
  for (size_t rank = 0; rank < rungs.size(); ++rank) {
    for (int i = 0; i < std::min<int64_t>(rungs[rank], std::ssize(ladders_[rank])); ++i)
      choice.levels[ladders_[rank][i].block] = ladders_[rank][i].level;
  }
  for (int stage = 0; stage < std::ssize(in_flight_); ++stage) {
    const int rank = plan_.rank_of_stage[stage];
    if (rungs[rank] > std::ssize(ladders_[rank])) CutIntoSegments(stage, INT32_MAX, choice);
  }
  return choice;
}

std::vector<bool> RecomputeChoices::Dropped(const Choice& choice) const {
  std::vector<bool> kept = enters_stage_;
  for (size_t block = 0; block < blocks_.size(); ++block) {
    for (const ValueId input : choice.keeps_input[block] ? blocks_[block].inputs : Values())
      kept[input] = true;
  }
  std::vector<bool> dropped = gathered_;
  for (size_t index = 0; index < step_.ops.size(); ++index) {
    const Op& op = step_.ops[index];
    const Level level = choice.levels[block_of_[index]];
    if (op.role != Role::kForward || level == kNothing) continue;
    const bool drops_all =
        level == kEverything ||
        (level == kAllButAttention && !op.Is(Trait::kAttention) && !op.Is(Trait::kCollective));
    for (const ValueId output : Flatten(op.outputs)) {
      if (activations_[output] && !kept[output] && (drops_all || cheap_[output]))
        dropped[output] = true;
    }
  }
  return dropped;
}

std::vector<int> LowestRungsThatFit(
    const std::vector<std::vector<double>>& savings,
    const std::function<Ints(const std::vector<int>&, const std::vector<int>&)>& excess) {
  // The highest rung that is known not to fit, and the lowest that is known to.
  struct Bounds {
    int too_low = -1;
    int fits = INT32_MAX;
    int misses = 0;
  };
  std::vector<Bounds> bounds(savings.size());
  std::vector<int> rungs(savings.size());
  std::vector<int> open(savings.size());
  std::iota(open.begin(), open.end(), 0);
  while (!open.empty()) {
    std::vector<int> next = rungs;
    const Ints excesses = excess(rungs, open);
    for (size_t i = 0; const int rank : std::exchange(open, {})) {
      Bounds& known = bounds[rank];
      const int rung = rungs[rank];
      const std::vector<double>& saved = savings[rank];
      const int top = static_cast<int>(saved.size()) - 1;
      const int64_t over = excesses[i++];
      if (over > 0 && rung == top) return rungs;
      (over > 0 ? known.too_low : known.fits) = rung;
      const auto expected = static_cast<int>(
          std::ranges::lower_bound(saved, saved[rung] + static_cast<double>(over)) - saved.begin());
      // Where the savings fall short again and again, the steps double.
      const int step = over > 0 && known.fits > top ? 1 << std::min(known.misses++, 20) : 1;
      next[rank] = std::min({std::max(expected, known.too_low + step), known.fits, top});
      if (next[rank] != known.fits) open.push_back(rank);
    }
    rungs = next;
  }
  return rungs;
}

std::string Describe(const RecomputeChoices::Choice& choice) {
  Strings parts;
  for (const auto& [level, what] : {std::pair(RecomputeChoices::kCheapOps, "cheap ops"),
                                    {RecomputeChoices::kAllButAttention, "matmuls too"},
                                    {RecomputeChoices::kEverything, "everything"}}) {
    if (const auto count = std::ranges::count(choice.levels, level); count > 0)
      parts.push_back(fmt::format("{} in {} block(s)", what, count));
  }
  return parts.empty() ? ""
                       : fmt::format("recomputes {}, out of {}", Join(parts), choice.levels.size());
}

}  // namespace shakedown

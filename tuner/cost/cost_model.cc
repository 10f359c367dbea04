#include "tuner/cost/cost_model.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>

#include "graph/passes/subprogram.h"
#include "tuner/cost/rank_cost.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

// Makes each value once, whichever threads ask for it, and keeps a refusal as well as a result.
template <typename Key, typename Value>
class OnceEach {
 public:
  const Value& Get(const Key& key, const std::function<Value()>& make) {
    std::unique_lock lock(mutex_);
    Entry& entry = entries_[key];
    lock.unlock();
    const std::lock_guard making(entry.mutex);
    if (!entry.value && !entry.refusal) {
      try {
        entry.value.emplace(make());
      } catch (const Error& error) {
        entry.refusal = error;
      }
    }
    if (entry.refusal) throw Error(*entry.refusal);
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Value> value;
    std::optional<Error> refusal;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

// A pipeline's first micro-batches. Each further one adds the time of the busiest rank.
struct ShortStep {
  int64_t micro_batches;
  SchedulePlayer player;
  std::vector<int64_t> in_flight;

  // Strategies that differ only at the ends of a step are listed near each other, and play alike.
  std::vector<double> Ends(const std::vector<StageSeconds>& seconds) const {
    constexpr size_t kRemembered = 16;
    {
      const std::lock_guard lock(recent->mutex);
      const auto known = std::ranges::find(recent->plays, seconds, &Play::first);
      if (known != recent->plays.end()) return known->second;
    }
    std::vector<double> ends = player.Ends(seconds);
    const std::lock_guard lock(recent->mutex);
    if (recent->plays.size() == kRemembered) recent->plays.pop_back();
    recent->plays.emplace_front(seconds, ends);
    return ends;
  }

  using Play = std::pair<std::vector<StageSeconds>, std::vector<double>>;
  struct Recent {
    std::mutex mutex;
    std::deque<Play> plays;
  };
  std::unique_ptr<Recent> recent = std::make_unique<Recent>();
};

// A weight that is frozen, and an input that needs no gradient, each save one of the three passes.
double ModelFlopsOf(const Model& model) {
  const Program& forward = model.forward;
  Values trainable;
  for (const State& state : forward.state) {
    if (model.trains && forward.IsTrainable(state)) trainable.push_back(state.in);
  }
  const std::vector<bool> trained = Downstream(forward, trainable);
  double flops = 0;
  for (const Op& op : forward.ops) {
    if (!op.Is(Trait::kContraction)) continue;
    flops +=
        CostOf({forward, op}).flops * (1 + (trained[op.inputs[0][0]] ? 1 : 0) +
                                       (!op.inputs[1].empty() && trained[op.inputs[1][0]] ? 1 : 0));
  }
  return flops;
}

double Total(const RankCost::Parts& parts) {
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace

struct CostModel::Caches {
  using LayoutKey = std::tuple<int64_t, Strategy::TensorMode, int64_t, int64_t, int64_t,
                               ContextMode, int64_t, double, int64_t, DType>;

  OnceEach<LayoutKey, BlockCosts> blocks;
  OnceEach<std::pair<int, int>, std::vector<DistinctBlocks::Stage>> stages;
  OnceEach<std::tuple<int, int, bool, int64_t, int64_t>, ShortStep> steps;

  // Calls visit(facts, short step, ranks' costs, stages' seconds).
  template <typename Visit>
  auto WithCosts(const CostModel& model, const Strategy& strategy, const Visit& visit) {
    const int64_t micro_batches = CountMicroBatches(strategy, model.model_.batch_size);
    const Strategy s = LayoutOfBlocks(strategy, model.model_.batch_size);
    const BlockCosts& costs =
        blocks.Get({s.tp, s.tp_mode, s.tp_depth, s.sp, s.cp, s.cp_mode, s.ep, s.ep_capacity,
                    s.micro_batch, s.precision},
                   [&] { return PriceBlocks(model.blocks_, s, model.context_); });
    const PipelineShape shape = PipelineShapeOf(strategy, micro_batches);
    const auto& cut = stages.Get({shape.ranks, shape.chunks},
                                 [&] { return model.blocks_.Stages(shape.ranks, shape.chunks); });
    const int64_t played = std::min(micro_batches, RoundUp(2 * int64_t{shape.ranks}, shape.round));
    if (played * std::ssize(cut) > kMaxUnrolledOps)
      RequireWithinStepLimit(model.model_.forward, micro_batches);
    const ShortStep& step = steps.Get(
        {shape.ranks, shape.chunks, shape.defers_weight_gradients, shape.round, played}, [&] {
          const std::vector<Schedule> schedules = PipelineComputations(shape, played);
          return ShortStep{played, SchedulePlayer(schedules), InFlightByStage(schedules)};
        });
    const StepFacts facts{strategy, micro_batches, model.context_.hardware,
                          costs,    cut,           step.in_flight};
    std::vector<StageSeconds> seconds(cut.size());
    std::vector<RankCost> ranks;
    ranks.reserve(shape.ranks);
    for (int rank = 0; rank < shape.ranks; ++rank) ranks.emplace_back(facts, rank, seconds);
    return visit(facts, step, ranks, seconds);
  }

  // Between the ranks that hold copies of a tied weight.
  double SecondsOfTiedGradients(const CostModel& model, const StepFacts& facts,
                                const std::vector<RankCost>& ranks) {
    const Strategy& s = facts.strategy;
    double copies = 0;
    for (const RankCost& rank : ranks) copies += rank.trained_elements();
    for (const DistinctBlocks::Portion& portion :
         stages.Get({1, 1}, [&] { return model.blocks_.Stages(1, 1); })[0].portions) {
      const BlockCost& block = facts.costs.by_kind[portion.kind];
      copies -=
          portion.parameters * (block.dense.trained_elements + block.experts.trained_elements);
    }
    if (copies < 1) return 0;
    const double bytes =
        copies * sizeof(float) / static_cast<double>(s.zero > 0 ? s.zero_group() * s.cp : 1);
    return SecondsOfCollective(CollectiveKind::kAllReduce, bytes,
                               {2, (s.pp - 1) * s.ranks() / s.pp}, facts.hardware);
  }
};

CostModel::CostModel(const Model& model, const PricingContext& context)
    : model_(model),
      context_(context),
      blocks_(model, context.ops),
      model_flops_(ModelFlopsOf(model)),
      caches_(std::make_unique<Caches>()) {}

CostModel::~CostModel() = default;

Prediction CostModel::Predict(const Strategy& strategy) const {
  return caches_->WithCosts(
      *this, strategy,
      [&](const StepFacts& facts, const ShortStep& step, const std::vector<RankCost>& ranks,
          const std::vector<StageSeconds>& seconds) {
        const auto count = static_cast<double>(facts.micro_batches);
        const RankCost& busiest = *std::ranges::max_element(
            ranks, {}, [&](const RankCost& rank) { return Total(rank.each()); });
        const std::vector<double> ends = step.Ends(seconds);
        Prediction prediction;
        size_t last = 0;
        for (size_t rank = 0; rank < ranks.size(); ++rank) {
          if (ends[rank] + Total(ranks[rank].after()) > ends[last] + Total(ranks[last].after()))
            last = rank;
          prediction.bytes = std::max(prediction.bytes,
                                      static_cast<int64_t>(std::min(ranks[rank].bytes(), 0x1p62)));
          prediction.recomputes = prediction.recomputes || ranks[rank].recomputes();
          prediction.is_too_long =
              prediction.is_too_long || ranks[rank].ops() * count > kMaxUnrolledOps;
        }
        for (size_t part = 0; part < Prediction::kParts; ++part)
          prediction.seconds[part] =
              count * busiest.each()[part] + ranks[0].before()[part] + ranks[last].after()[part];
        if (ranks.size() > 1) {
          prediction.seconds[Prediction::kPipelineBubble] = std::max(
              ends[last] - static_cast<double>(step.micro_batches) * Total(busiest.each()), 0.0);
          prediction.seconds[Prediction::kPipelineTransfers] +=
              caches_->SecondsOfTiedGradients(*this, facts, ranks);
        }
        for (double& part : prediction.seconds) part *= facts.hardware.ranks_per_core;
        return prediction;
      });
}

std::vector<std::vector<TimedAction>> CostModel::Timeline(const Strategy& strategy) const {
  return caches_->WithCosts(
      *this, strategy,
      [](const StepFacts& /*facts*/, const ShortStep& step, const std::vector<RankCost>& /*ranks*/,
         const std::vector<StageSeconds>& seconds) { return step.player.Timeline(seconds); });
}

}  // namespace shakedown

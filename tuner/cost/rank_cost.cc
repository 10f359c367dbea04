#include "tuner/cost/rank_cost.h"

#include <algorithm>
#include <cmath>

#include "tuner/parallel/fsdp.h"

namespace shakedown {
namespace {

using Portion = DistinctBlocks::Portion;
using Level = RecomputeChoices::Level;

constexpr double kFp32Bytes = 4;

double AsReal(int64_t number) { return static_cast<double>(number); }

}  // namespace

RankCost::RankCost(const StepFacts& step, int rank, std::vector<StageSeconds>& stage_seconds)
    : step_(step), strategy_(step.strategy), rank_(rank) {
  ForEachPortion([&](int /*stage*/, const Portion& portion, const BlockCost& block) {
    dense_.Add(block.dense, portion.parameters);
    experts_.Add(block.experts, portion.parameters);
    blocks_ += portion.blocks;
    ops_ += portion.blocks * block.ops;
  });
  CountState();
  ChooseRecomputation();
  for (int chunk = 0; chunk < strategy_.vpp; ++chunk) {
    const auto stage = static_cast<int>(chunk * strategy_.pp + rank);
    PriceStage(stage, recomputed_[chunk].cost, stage_seconds[stage]);
  }
  PriceStepEnds();
}

template <typename Visit>
void RankCost::ForEachPortion(const Visit& visit) const {
  for (auto stage = static_cast<size_t>(rank_); stage < step_.stages.size();
       stage += strategy_.pp) {
    for (const Portion& portion : step_.stages[stage].portions)
      visit(static_cast<int>(stage), portion, step_.costs.by_kind[portion.kind]);
  }
}

double RankCost::ShardsOf(bool experts) const {
  return strategy_.zero == 0
             ? 1
             : AsReal(strategy_.zero_group() * strategy_.cp / (experts ? strategy_.ep : 1));
}

double RankCost::GatheredBytes(const ParameterSizes& sizes) const {
  return sizes.trained_elements * AsReal(SizeOf(strategy_.precision)) +
         (strategy_.zero == 3 ? sizes.frozen_bytes : 0);
}

// An all-gather or a reduce-scatter of these bytes over the ranks that ZeRO shards them on, or with
// `reduces` the all-reduce of a shard over the others. Both go in buckets.
double RankCost::AmongReplicas(bool experts, double bytes, double tensors, bool reduces) const {
  if (bytes == 0) return 0;
  const Strategy& s = strategy_;
  const double calls = std::clamp(bytes / kMostBucketBytes,
                                  std::min(tensors, AsReal(kLeastBuckets)), std::max(tensors, 1.0));
  double seconds = 0;
  const auto along = [&](GroupShape group) {
    const double received =
        (reduces ? 2 : 1) * bytes * AsReal(group.members - 1) / AsReal(group.members);
    seconds += calls * SecondsOfCollective(
                           reduces ? CollectiveKind::kAllReduce : CollectiveKind::kGatherOrScatter,
                           received / calls, group, step_.hardware);
    if (!reduces) bytes /= AsReal(group.members);
  };
  const int64_t near = experts ? s.ep : 1;
  const GroupShape shards{s.zero_group() * s.cp / near, s.tp * near};
  if (reduces) {
    bytes /= ShardsOf(experts);
    along(s.zero == 0 ? shards : GroupShape{s.dp / s.zero_group(), s.tp * s.cp * s.zero_group()});
    along({s.tp_depth, s.tp / s.tp_depth});
  } else if (s.zero > 0 && experts) {
    along(shards);
  } else if (s.zero > 0) {
    along({s.cp, s.tp});
    along({s.zero_group(), s.tp * s.cp});
  }
  return seconds;
}

// What kernels lose to a transfer that runs beside them in pieces, of which one has nothing to hide
// it.
double RankCost::Exposed(double transfer, double compute, double pieces) const {
  if (!step_.hardware.overlaps) return transfer;
  const double hidden = std::min(transfer * (1 - 1 / std::max(pieces, 1.0)), compute);
  return transfer - hidden * (1 - step_.hardware.overlap_cost);
}

double RankCost::TransferInto(int stage) const {
  if (stage == 0 || stage == std::ssize(step_.stages)) return 0;
  const int64_t mesh = strategy_.ranks() / strategy_.pp;
  const auto node_of = [&](int64_t other) {
    return other % strategy_.pp * mesh / step_.hardware.devices_per_node;
  };
  const GroupShape pair{2,
                        node_of(stage) == node_of(stage - 1) ? 1 : step_.hardware.devices_per_node};
  return SecondsOfCollective(CollectiveKind::kPointToPoint,
                             step_.costs.by_kind[step_.stages[stage].first_kind].crossing_bytes,
                             pair, step_.hardware);
}

void RankCost::CountState() {
  const Strategy& s = strategy_;
  const bool is_host = step_.hardware.device == "cpu";
  const double half = s.precision == DType::kFloat32 ? 0 : 2;
  double largest = 0;
  ForEachPortion([&](int /*stage*/, const Portion& /*portion*/, const BlockCost& block) {
    largest = std::max(largest, block.dense.trained_elements + block.experts.trained_elements);
  });
  state_bytes_ = step_.costs.workspace_bytes;
  for (const bool experts : {false, true}) {
    const ParameterSizes& sizes = experts ? experts_ : dense_;
    const double shards = ShardsOf(experts);
    const double shard = sizes.trained_elements / shards;
    state_bytes_ += sizes.frozen_bytes / (s.zero == 3 ? shards : 1);
    if (is_host || s.offload != Offload::kAll) state_bytes_ += shard * kFp32Bytes;
    if (is_host || s.offload == Offload::kNone) state_bytes_ += shard * step_.costs.optimizer_bytes;
    if (s.offload != Offload::kAll)
      state_bytes_ += shard * half + (shards > 1 && s.zero < 3 ? GatheredBytes(sizes) : 0);
    gradient_bytes_ +=
        kFp32Bytes * (s.zero == 1 && step_.micro_batches > 1 ? sizes.trained_elements : shard);
  }
  // The block that is being gathered, and the gradient that is being reduced.
  if (ShardsOf(false) > 1 && (s.zero > 1 || step_.micro_batches == 1))
    state_bytes_ += largest * kFp32Bytes;
  if ((ShardsOf(false) > 1 && s.zero == 3) || s.offload == Offload::kAll)
    state_bytes_ += largest * AsReal(SizeOf(s.precision));
}

RankCost::Recomputed RankCost::AtLevel(int stage, Level level) const {
  const bool is_last = stage + 1 == std::ssize(step_.stages);
  if (is_last && strategy_.schedule == Strategy::Pipeline::kZeroBubble &&
      strategy_.recompute.kind == Recomputation::Kind::kSelective)
    level = RecomputeChoices::kNothing;
  Recomputed result;
  for (const Portion& portion : step_.stages[stage].portions) {
    const BlockCost& block = step_.costs.by_kind[portion.kind];
    const Level own =
        portion.kind + 1 == std::ssize(step_.costs.by_kind) ? RecomputeChoices::kNothing : level;
    result.cost.Add(block.recomputed[own], portion.blocks);
    result.saved_bytes += AsReal(step_.in_flight[stage]) * portion.blocks *
                          (block.input_bytes + block.saved_bytes[own]);
    result.working_bytes = std::max(
        result.working_bytes, block.working_bytes + block.saved_bytes[0] - block.saved_bytes[own]);
  }
  return result;
}

// The fewest bytes are held where the segments' inputs take about as much as one segment does.
RankCost::Recomputed RankCost::InSegments(int stage) const {
  double blocks = 0;
  double inputs = 0;
  PassCost whole;
  for (const Portion& portion : step_.stages[stage].portions) {
    const BlockCost& block = step_.costs.by_kind[portion.kind];
    blocks += portion.blocks;
    inputs += portion.blocks * block.input_bytes;
    if (portion.kind + 1 < std::ssize(step_.costs.by_kind))
      whole.Add(block.forward, portion.blocks);
  }
  const double in_flight = AsReal(step_.in_flight[stage]);
  const Recomputed kept = AtLevel(stage, RecomputeChoices::kNothing);
  const double saved = kept.saved_bytes / in_flight;
  const double most = strategy_.recompute.kind == Recomputation::Kind::kSegments
                          ? std::min(AsReal(strategy_.recompute.segments), blocks)
                          : blocks;
  const double segments =
      std::clamp(std::round(std::sqrt(saved * blocks / (in_flight * inputs + 1))), 1.0,
                 std::max(std::ceil(most), 1.0));
  // The last block of a segment need not give its result again, and the model's last segment is
  // kept.
  const double ends = std::min(segments / blocks, 1.0);
  const double repeated = stage + 1 == std::ssize(step_.stages) ? 1 - 1 / segments : 1;
  Recomputed result{{}, in_flight * inputs * ends, saved / segments + kept.working_bytes};
  result.cost.Add(AtLevel(stage, RecomputeChoices::kEverything).cost, ends * repeated);
  result.cost.Add(whole, (1 - ends) * repeated);
  return result;
}

// With one micro-batch, the gradients take the place of the activations.
double RankCost::BytesWith(double saved, double working) const {
  return state_bytes_ + working +
         (step_.micro_batches == 1 ? std::max(saved, gradient_bytes_) : saved + gradient_bytes_);
}

// `auto` goes from level to level, and takes as much of the next as it needs.
void RankCost::ChooseRecomputation() {
  using Kind = Recomputation::Kind;
  const Kind kind = strategy_.recompute.kind;
  const auto choose = [&](int level) {
    recomputed_.clear();
    double saved = 0;
    double working = 0;
    for (auto stage = static_cast<int>(rank_); stage < std::ssize(step_.stages);
         stage += static_cast<int>(strategy_.pp)) {
      const Recomputed& own = recomputed_.emplace_back(
          level < RecomputeChoices::kLevels ? AtLevel(stage, static_cast<Level>(level))
                                            : InSegments(stage));
      saved += own.saved_bytes;
      working = std::max(working, own.working_bytes);
    }
    bytes_ = BytesWith(saved, working);
  };
  choose(kind == Kind::kSegments    ? RecomputeChoices::kLevels
         : kind == Kind::kSelective ? RecomputeChoices::kCheapOps
                                    : RecomputeChoices::kNothing);
  const double limit = AsReal(step_.hardware.memory_bytes);
  for (int level = 1; kind == Kind::kAuto && bytes_ > limit && level <= RecomputeChoices::kLevels;
       ++level) {
    recomputes_ = true;
    const std::vector<Recomputed> less = recomputed_;
    const double bytes_of_less = bytes_;
    choose(level);
    if (bytes_ > limit) continue;
    const double spared = (limit - bytes_) / (bytes_of_less - bytes_);
    for (size_t chunk = 0; chunk < less.size(); ++chunk) {
      recomputed_[chunk].cost.Add(PassCost(recomputed_[chunk].cost), -spared);
      recomputed_[chunk].cost.Add(less[chunk].cost, spared);
    }
    bytes_ = limit;
  }
}

void RankCost::PriceStage(int stage, const PassCost& recomputed, StageSeconds& seconds) {
  const Strategy& s = strategy_;
  const Hardware& hardware = step_.hardware;
  const bool scatters = s.zero > 1 && ShardsOf(false) > 1;
  PassCost forward;
  PassCost backward;
  std::array<ParameterSizes, 2> sizes;
  double blocks = 0;
  double deferred = 0;
  for (const Portion& portion : step_.stages[stage].portions) {
    const BlockCost& block = step_.costs.by_kind[portion.kind];
    const double later = scatters ? 0 : 1 - 1 / AsReal(step_.micro_batches);
    forward.Add(block.forward, portion.blocks);
    backward.Add(block.backward, portion.blocks * later);
    backward.Add(block.first_backward, portion.blocks * (1 - later));
    sizes[0].Add(block.dense, portion.parameters);
    sizes[1].Add(block.experts, portion.parameters);
    blocks += portion.blocks;
    deferred += portion.blocks * block.weight_gradient_seconds;
  }
  double gather = 0;
  double scatter = 0;
  double upload = 0;
  for (const bool experts : {false, true}) {
    const ParameterSizes& own = sizes[experts ? 1 : 0];
    if (s.zero == 3) gather += AmongReplicas(experts, GatheredBytes(own), own.tensors, false);
    if (scatters)
      scatter += AmongReplicas(experts, own.trained_elements * AsReal(SizeOf(s.reduce_dtype)),
                               own.tensors, false);
    const double shard_bytes = own.trained_elements * kFp32Bytes / ShardsOf(experts);
    if (s.offload == Offload::kAll) upload += shard_bytes / hardware.host_bytes_per_second;
    // Each micro-batch's shard of the gradient is added to the sum of those before it.
    if (scatters && step_.micro_batches > 1)
      backward.others += 3 * shard_bytes / hardware.memory_bytes_per_second;
  }
  each_[Prediction::kForward] += forward.compute();
  each_[Prediction::kBackward] += backward.compute();
  each_[Prediction::kRecompute] += recomputed.compute();
  backward.Add(recomputed, 1);

  // In 1F1B a rank asks for its input just as it needs it, and so waits for the whole transfer.
  const bool waits = s.schedule == Strategy::Pipeline::k1f1b || !hardware.overlaps;
  const auto finish = [&](const PassCost& pass, double among_replicas, double transfer,
                          double& delay) {
    const double replicas = Exposed(among_replicas, pass.on_device(), blocks);
    const double offload = Exposed(upload, pass.on_device() + replicas, blocks);
    const double launches = std::max(pass.host - pass.on_device() - replicas - offload, 0.0);
    const double receiving = waits ? transfer : hardware.overlap_cost * transfer;
    delay = transfer - receiving;
    each_[Prediction::kTensorParallel] += pass.tensor;
    each_[Prediction::kContextParallel] += pass.context;
    each_[Prediction::kExpertParallel] += pass.expert;
    each_[Prediction::kDataParallel] += replicas;
    each_[Prediction::kOffload] += offload;
    each_[Prediction::kLaunches] += launches;
    each_[Prediction::kPipelineTransfers] += receiving;
    return pass.on_device() + replicas + offload + launches + receiving;
  };
  using enum Action::Kind;
  seconds[kForward] = finish(forward, gather, TransferInto(stage), seconds[kReceiveForward]);
  seconds[kBackward] =
      finish(backward, gather + scatter, TransferInto(stage + 1), seconds[kReceiveBackward]);
  seconds[kBackwardWeight] = std::min(deferred, backward.matmuls);
  seconds[kBackwardInput] = seconds[kBackward] - seconds[kBackwardWeight];
}

// The first forward pass hides the all-gathers of ZeRO 1 and 2, and the last backward pass the sums
// of the gradients.
void RankCost::PriceStepEnds() {
  const Strategy& s = strategy_;
  double gather = 0;
  double reduce = 0;
  double shard = 0;
  for (const bool experts : {false, true}) {
    const ParameterSizes& own = experts ? experts_ : dense_;
    const double gradients = own.trained_elements * AsReal(SizeOf(s.reduce_dtype));
    if (s.zero < 3) gather += AmongReplicas(experts, GatheredBytes(own), own.tensors, false);
    if (s.zero == 1) reduce += AmongReplicas(experts, gradients, own.tensors, false);
    reduce += AmongReplicas(experts, gradients, own.tensors, true);
    shard += own.trained_elements / ShardsOf(experts);
  }
  before_[Prediction::kDataParallel] = Exposed(gather, each_[Prediction::kForward], blocks_);
  after_[Prediction::kDataParallel] =
      Exposed(reduce, each_[Prediction::kBackward] + each_[Prediction::kRecompute], blocks_);
  after_[Prediction::kOptimizer] = shard * step_.costs.update_seconds;
  const double on_host =
      s.offload == Offload::kNone
          ? 0
          : step_.costs.optimizer_bytes + (s.offload == Offload::kAll ? kFp32Bytes : 0);
  after_[Prediction::kOffload] = std::max(
      shard * on_host / step_.hardware.host_bytes_per_second - after_[Prediction::kOptimizer], 0.0);
}

}  // namespace shakedown

#include "tuner/cost/block_costs.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "tuner/cost/op_time.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/parallelize.h"
#include "tuner/parallel/schedule_sections.h"
#include "tuner/trial/fused_step.h"

namespace shakedown {
namespace {

// Each micro-batch goes through all the stages and back.
Schedule ThereAndBack(int stages, int64_t micro_batches, bool splits_backward) {
  Schedule schedule;
  for (int64_t i = 0; i < micro_batches; ++i) {
    for (int stage = 0; stage < stages; ++stage)
      schedule.push_back({Action::Kind::kForward, stage, i});
    for (int stage = stages - 1; stage >= 0; --stage) {
      schedule.push_back(
          {splits_backward ? Action::Kind::kBackwardInput : Action::Kind::kBackward, stage, i});
      if (splits_backward) schedule.push_back({Action::Kind::kBackwardWeight, stage, i});
    }
  }
  return schedule;
}

// Plays a step out on a compute stream and a stream for each process group. The time that kernels
// wait for a collective goes to the block that waits.
class StreamSimulation {
 public:
  StreamSimulation(const Program& step, const ParallelPlan& plan, const PricingContext& context,
                   BlockCosts& costs)
      : step_(step),
        hardware_(context.hardware),
        kernels_(context.kernels),
        costs_(costs),
        arrivals_(step.values.size()),
        has_several_(plan.micro_batches() > 1) {
    AddGroups(plan.mesh);
    if (plan.expert_mesh) AddGroups(*plan.expert_mesh);
  }

  // Returns the seconds of the update.
  double Run() && {
    Role before = Role::kForward;
    for (const Op& op : step_.ops) {
      is_first_ = is_first_ && !(before == Role::kBackward && op.role == Role::kForward);
      before = op.role;
      if (op.stage != kAnyStage) kind_ = op.stage;
      const OpView view(step_, op);
      Arrival latest;
      for (const ValueId input : DataInputs(op))
        latest = std::max(latest, arrivals_[input], Arrival::IsEarlier);
      if (op.Is(Trait::kCollective)) {
        latest = Communicate(view, latest);
      } else if (!op.def->view && !IsConditional(op) && !op.Is(Trait::kDataSource)) {
        Compute(view, std::exchange(latest, {}));
      }
      for (const ValueId output : Flatten(op.outputs)) arrivals_[output] = latest;
    }
    for (size_t kind = 0; kind < costs_.by_kind.size() && is_first_; ++kind)
      costs_.by_kind[kind].backward = costs_.by_kind[kind].first_backward;
    return update_.compute();
  }

 private:
  struct Arrival {
    double time = 0;
    double PassCost::*cause = nullptr;

    static bool IsEarlier(const Arrival& a, const Arrival& b) { return a.time < b.time; }
  };
  struct Group {
    GroupShape shape;
    double PassCost::*cause;
    bool sums_gradients;
    double free_at = 0;
  };

  void AddGroups(const DeviceMesh& mesh) {
    int64_t stride = mesh.size();
    for (const MeshAxis& axis : mesh.axes()) {
      stride /= axis.size;
      const auto cause = axis.name == "ep"   ? &PassCost::expert
                         : axis.name == "cp" ? &PassCost::context
                                             : &PassCost::tensor;
      const bool shards_layers = axis.name == "tp" || axis.name == "tp_second";
      groups_.insert({axis.group_id, {{axis.size, stride}, cause, !shards_layers}});
    }
  }

  PassCost& PassOf(const OpView& op) {
    if (op.op().role == Role::kOptimize) return update_;
    BlockCost& block = costs_.by_kind[kind_];
    if (op.op().role == Role::kBackward) return is_first_ ? block.first_backward : block.backward;
    // The first of several forward passes also makes what they all share.
    return is_first_ && has_several_ ? ignored_ : block.forward;
  }

  // The sums of gradients over replicas depend on more than the layout, so they are left out.
  Arrival Communicate(const OpView& op, Arrival inputs) {
    const auto group = groups_.find(op.Int("ring_id"));
    if (group == groups_.end() || (group->second.sums_gradients && op.Is(Trait::kAllReduce)))
      return inputs;
    const double seconds = SecondsOfCollective(op, group->second.shape, hardware_);
    PassCost& pass = PassOf(op);
    pass.host += hardware_.host_seconds_per_collective;
    pass.*group->second.cause += hardware_.overlaps ? hardware_.overlap_cost * seconds : seconds;
    if (!hardware_.overlaps) return {};
    // It cannot start early, since the memory that it fills is free only once the ops before it
    // have run.
    group->second.free_at = std::max({inputs.time, group->second.free_at, now_}) + seconds;
    return {group->second.free_at, group->second.cause};
  }

  void Compute(const OpView& op, Arrival inputs) {
    PassCost& pass = PassOf(op);
    if (inputs.time > now_)
      pass.*inputs.cause += (1 - hardware_.overlap_cost) * (inputs.time - now_);
    // On a GPU, one launch updates many parameters.
    const bool is_merged = hardware_.device == "cuda" && op.op().role == Role::kOptimize;
    const double seconds = SecondsOf(op, hardware_) - (is_merged ? hardware_.seconds_per_op : 0);
    (op.Is(Trait::kAttention)     ? pass.attention
     : op.Is(Trait::kContraction) ? pass.matmuls
                                  : pass.others) += seconds;
    pass.host += hardware_.host_seconds_per_launch;
    now_ = std::max(now_, inputs.time) + seconds;
    if (!is_first_ || !op.Is(Trait::kContraction)) return;
    if (const Kernel* const kernel = kernels_.Find(op); kernel != nullptr && kernel->workspace)
      costs_.workspace_bytes =
          std::max(costs_.workspace_bytes, static_cast<double>(kernel->workspace(op)));
  }

  const Program& step_;
  const Hardware& hardware_;
  const KernelRegistry& kernels_;
  BlockCosts& costs_;
  std::map<int64_t, Group> groups_;
  std::vector<Arrival> arrivals_;
  bool has_several_;
  PassCost update_;
  PassCost ignored_;
  double now_ = 0;
  int kind_ = 0;
  bool is_first_ = true;
};

// Returns the elements that train.
double CountParameters(const PartitionedStep& step, const ParallelPlan& plan, BlockCosts& costs) {
  const Program& main = step.main;
  const AxisSharding* const experts = plan.AxisOf(AxisSharding::Kind::kExperts);
  const auto rows = static_cast<double>(plan.mesh.Axis("tp_row").size);
  std::set<ValueId> trained;
  double elements = 0;
  for (const Op& op : main.ops) {
    if (op.Is(Trait::kParameterGradient) && trained.insert(op.inputs[0][0]).second)
      elements += static_cast<double>(main.type(op.inputs[0][0]).elements()) / rows;
  }
  for (const Op& op : main.ops) {
    if (!op.Is(Trait::kParameterUse)) continue;
    const ValueId parameter = op.inputs[0][0];
    const bool of_experts =
        experts != nullptr && step.shardings.at(main.name(parameter)).Names(experts->group_id);
    ParameterSizes& sizes =
        of_experts ? costs.by_kind[op.stage].experts : costs.by_kind[op.stage].dense;
    const TensorType& type = main.type(parameter);
    ++sizes.tensors;
    (trained.contains(parameter) ? sizes.trained_elements : sizes.frozen_bytes) +=
        static_cast<double>(trained.contains(parameter) ? type.elements() : type.bytes()) / rows;
  }
  for (const State& state : main.state) {
    if (!state.is_parameter && state.out != kNoValue && elements > 0)
      costs.optimizer_bytes += static_cast<double>(main.type(state.out).bytes()) / rows / elements;
  }
  return elements;
}

// Each kind of op takes the same share of its fused time as it has of the rough cost.
void PriceRecomputation(const RecomputeChoices::BlockFacts& facts, const Program& main,
                        BlockCost& block) {
  using Work = RecomputeChoices::Work;
  block.saved_bytes = facts.saved_bytes;
  block.input_bytes = facts.input_bytes;
  for (const ValueId input : facts.inputs)
    block.crossing_bytes += static_cast<double>(main.type(input).bytes());
  for (size_t level = 0; level < block.recomputed.size(); ++level) {
    const auto share = [&](double Work::*kind) {
      return facts.forward.*kind == 0
                 ? 0
                 : (facts.recomputed[level].*kind - facts.recomputed[0].*kind) /
                       facts.forward.*kind;
    };
    const PassCost& all = block.forward;
    block.recomputed[level] = {.matmuls = all.matmuls * share(&Work::matmuls),
                               .attention = all.attention * share(&Work::attention),
                               .others = all.others * share(&Work::others),
                               .tensor = all.tensor * share(&Work::collectives),
                               .context = all.context * share(&Work::attention),
                               .expert = all.expert * share(&Work::collectives),
                               .host = all.host * share(&Work::others)};
  }
}

void PriceWeightGradients(const Program& main, const Hardware& hardware, BlockCosts& costs) {
  const auto kinds = static_cast<int>(costs.by_kind.size());
  const ScheduleSections sections(main, ThereAndBack(kinds, 1, true));
  for (int kind = 0; kind < kinds; ++kind) {
    for (const Op* const op : sections.OpsOf({Action::Kind::kBackwardWeight, kind})) {
      if (op->Is(Trait::kContraction))
        costs.by_kind[kind].weight_gradient_seconds += SecondsOf({main, *op}, hardware);
    }
  }
  for (const Op& op : main.ops) costs.by_kind[std::max(op.stage, 0)].ops += 1;
}

// The most bytes of values that a block's first backward pass has made and still needs, apart from
// the gradients of its weights.
void MeasureWorkingBytes(const Program& step, BlockCosts& costs) {
  std::vector<size_t> last_use(step.values.size());
  for (size_t index = step.ops.size(); index-- > 0;) {
    const Op& op = step.ops[index];
    for (const ValueId input : DataInputs(op))
      last_use[input] =
          std::max({last_use[input], index, op.def->view ? last_use[op.outputs[0][0]] : 0});
  }
  const auto is_backward = [](const Op& op) { return op.role == Role::kBackward; };
  const auto begin = std::ranges::find_if(step.ops, is_backward);
  const auto end =
      static_cast<size_t>(std::find_if_not(begin, step.ops.end(), is_backward) - step.ops.begin());
  std::vector<double> freed(end + 1);
  double alive = 0;
  for (auto index = static_cast<size_t>(begin - step.ops.begin()); index < end; ++index) {
    const Op& op = step.ops[index];
    for (const ValueId output : op.def->view ? Values() : Flatten(op.outputs)) {
      if (last_use[output] >= end || last_use[output] < index) continue;
      const auto bytes = static_cast<double>(step.type(output).bytes());
      alive += bytes;
      freed[last_use[output]] += bytes;
    }
    double& most = costs.by_kind[std::max(op.stage, 0)].working_bytes;
    most = std::max(most, alive -= freed[index]);
  }
}

}  // namespace

void PassCost::Add(const PassCost& other, double times) {
  matmuls += times * other.matmuls;
  attention += times * other.attention;
  others += times * other.others;
  tensor += times * other.tensor;
  context += times * other.context;
  expert += times * other.expert;
  host += times * other.host;
}

void ParameterSizes::Add(const ParameterSizes& other, double times) {
  trained_elements += times * other.trained_elements;
  frozen_bytes += times * other.frozen_bytes;
  tensors += times * other.tensors;
}

Strategy LayoutOfBlocks(const Strategy& s, int64_t batch_size) {
  return {.dp = s.ep / std::gcd(s.ep, s.cp),
          .tp = s.tp,
          .tp_mode = s.tp_mode,
          .tp_depth = s.tp_depth,
          .sp = s.sp,
          .cp = s.cp,
          .cp_mode = s.cp_mode,
          .ep = s.ep,
          .ep_capacity = s.ep_capacity,
          .micro_batch = s.micro_batch > 0 ? s.micro_batch : batch_size / s.dp,
          .precision = s.precision};
}

BlockCosts PriceBlocks(const DistinctBlocks& blocks, const Strategy& layout,
                       const PricingContext& context) {
  const Model& model = blocks.small_model();
  ParallelPlan plan = CompileStrategy(layout, model);
  plan.rank_of_stage.assign(blocks.kinds(), 0);
  plan.has_given_stages = true;
  plan.verifies = false;
  plan.recomputation = {Recomputation::Kind::kAuto};
  PartitionedStep step = PartitionStep(model, context.recipe, plan, context.ops);
  const RecomputeChoices choices(step.main, step.boundaries, plan);

  BlockCosts costs{std::vector<BlockCost>(blocks.kinds())};
  const double elements = CountParameters(step, plan, costs);
  RunSettings settings = context.settings;
  settings.no_fusion |= !context.hardware.fuses;
  const FusedProgram fused(
      LowerStep(step.main, choices.Dropped(choices.For({})), plan, context.ops, step.shardings),
      context.ops, settings);
  const Program unrolled =
      fused.Step(ThereAndBack(blocks.kinds(), std::min<int64_t>(plan.micro_batches(), 2), false));
  costs.update_seconds =
      StreamSimulation(unrolled, plan, context, costs).Run() / std::max(elements, 1.0);
  for (int kind = 0; kind < blocks.kinds(); ++kind)
    PriceRecomputation(choices.blocks()[kind], step.main, costs.by_kind[kind]);
  PriceWeightGradients(fused.program(), context.hardware, costs);
  MeasureWorkingBytes(unrolled, costs);
  return costs;
}

}  // namespace shakedown

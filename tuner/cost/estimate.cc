#include "tuner/cost/estimate.h"

#include <algorithm>

#include "tuner/cost/op_time.h"
#include "tuner/parallel/blocks.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

double Real(int64_t number) { return static_cast<double>(number); }
double ElementBytes(const Strategy& strategy) { return Real(SizeOf(strategy.precision)); }

std::vector<int> Members(int64_t count, int64_t stride) {
  std::vector<int> members(count);
  for (int i = 0; i < count; ++i) members[i] = static_cast<int>(i * stride);
  return members;
}

}  // namespace

Estimator::Estimator(const Model& model, const Hardware& hardware)
    : model_(model), hardware_(hardware), parameters_(Real(ParameterCount(model.forward))) {
  const Program& forward = model.forward;
  const double batch = Real(model.batch_size);
  const Blocks blocks = Blocks::Of(forward, 1);
  blocks_ = blocks.size();
  for (const Values& alive : AliveBefore(forward, blocks.starts)) {
    for (const ValueId value : alive)
      boundary_ += Real(forward.type(value).elements()) / batch / blocks_;
  }
  const std::vector<bool> activations = Activations(forward);
  for (const Op& op : forward.ops) {
    if (op.def->view || IsConditional(op) || !activations[op.outputs[0][0]]) continue;
    const Cost cost = ExecutedCostOf({forward, op});
    (op.Is(Trait::kContraction) ? matmul_flops_ : other_bytes_) +=
        (op.Is(Trait::kContraction) ? cost.flops : cost.bytes) / batch;
    for (const ValueId output : Flatten(op.outputs))
      activations_ += Real(forward.type(output).elements()) / batch;
  }
}

double Estimator::BytesOf(const Strategy& s, double samples, double micro_batches) const {
  const double shards = Real(s.zero_group());
  const double own = parameters_ / Real(s.tp * s.pp) * Real(s.tp_depth);
  const double master = s.offload == Offload::kAll ? 0 : s.offload == Offload::kOptimizer ? 4 : 12;
  const double working = (s.zero == 3 && shards > 1) || s.offload == Offload::kAll ? 0
                         : s.zero == 0 && s.precision == DType::kFloat32           ? 0
                                                                         : ElementBytes(s);
  const double state =
      own * (master / (s.zero > 0 ? shards : 1) + 4 / (s.zero > 1 ? shards : 1) + working);

  // About half of the activations are saved for the backward pass. In 1D tensor parallelism the
  // activations between blocks, which are fp32, and the outputs of the norms are replicated.
  const bool is_1d = s.tp_mode == Strategy::TensorMode::k1d;
  const double between = 4 * boundary_ * blocks_ / (is_1d ? 1 : Real(s.tp));
  const double inside =
      0.5 * activations_ * ElementBytes(s) / Real(s.tp) + (s.tp > 1 ? 2 * between : between);
  const double in_flight = std::min(Real(s.pp), micro_batches) / Real(s.pp);
  return state + samples * (s.recomputes() ? between * in_flight + 4 * inside / blocks_
                                           : inside * in_flight);
}

double Estimator::SecondsOf(const Strategy& s, double samples, double micro_batches) const {
  const bool is_1d = s.tp_mode == Strategy::TensorMode::k1d;
  const double passes = s.recomputes() ? 4 : 3;
  const double rate =
      s.precision == DType::kFloat32 ? hardware_.fp32_flops : hardware_.half_precision_flops;
  const double copied = is_1d && s.tp > 1 ? 6 * 4 * boundary_ * blocks_ : 0;
  const double bytes = other_bytes_ * (0.5 + ElementBytes(s) / 8) / Real(s.tp) + copied;
  const double own = parameters_ / Real(s.tp * s.pp);
  // Each micro-batch reads the weights, and adds to their gradients.
  const double compute =
      passes * samples *
          (matmul_flops_ / Real(s.tp) / rate + bytes / hardware_.memory_bytes_per_second) /
          Real(s.pp) +
      18 * own / hardware_.memory_bytes_per_second;

  const double side = Real(s.side());
  const double layer = samples * boundary_ * ElementBytes(s) * blocks_ / Real(s.pp);
  const double moved = is_1d
                           ? (passes - 1) * 2 * (side - 1) / side * layer
                           : passes * (side - 1) * (4 * layer / Real(s.tp) + own * ElementBytes(s));
  const double tensor = SecondsOfRingAlgorithm(moved, 4 * (side - 1) * blocks_ / Real(s.pp),
                                               Members(s.tp, 1), hardware_);
  const int64_t group = s.zero_group();
  const int64_t groups = s.dp / group;
  const double gradient = Real(SizeOf(s.reduce_dtype));
  const double between_groups =
      SecondsOfRingAlgorithm(2 * gradient * own / Real(group) * Real(groups - 1) / Real(groups), 0,
                             Members(groups, group * s.tp), hardware_);
  const auto among_replicas = [&](double bytes_per_parameter) {
    return SecondsOfRingAlgorithm(bytes_per_parameter * own * Real(group - 1) / Real(group), 0,
                                  Members(group, s.tp), hardware_);
  };
  const double gathers = s.zero == 3 ? 2 * ElementBytes(s) : 0;
  const double each_time = among_replicas(gathers + (s.zero > 1 ? gradient : 0));
  const double once = between_groups + among_replicas(s.zero == 0   ? 2 * gradient
                                                      : s.zero == 1 ? gradient + ElementBytes(s)
                                                      : s.zero == 2 ? ElementBytes(s)
                                                                    : 0);
  const double micro =
      (hardware_.overlaps ? std::max(compute, each_time) : compute + each_time) + tensor;
  const double update = 28 * own / (s.zero > 0 ? Real(group) : 1) /
                        (s.offload == Offload::kNone ? hardware_.memory_bytes_per_second
                                                     : hardware_.host_bytes_per_second);
  return (micro_batches + Real(s.pp) - 1) * micro +
         (hardware_.overlaps ? std::max(once - micro / 2, once / 8) : once) + update;
}

Estimate Estimator::Of(const Strategy& strategy) const {
  const double micro_batches = Real(CompileStrategy(strategy, model_).micro_batches());
  Require(Real(strategy.pp) <= blocks_,
          "pp {} is more than the {} block(s) that the model can be cut into", strategy.pp,
          blocks_);
  const double samples = Real(model_.batch_size) / Real(strategy.dp) / micro_batches;
  return {static_cast<int64_t>(BytesOf(strategy, samples, micro_batches)),
          Real(model_.batch_size) / SecondsOf(strategy, samples, micro_batches)};
}

}  // namespace shakedown

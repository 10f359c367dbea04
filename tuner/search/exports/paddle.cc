// The fields of fleet.DistributedStrategy in Paddle 2.6 and 3.3. Fleet's hybrid parallelism runs in
// dynamic graph mode, which reads few of them.

#include <algorithm>

#include "base/json.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

std::string WhyNotInFleet(const Strategy& s, const ModelOutline& model) {
  if (s.zero > 1) return "takes ZeRO stages 2 and 3 from group_sharded_parallel, not its strategy";
  if (s.recomputes()) return "leaves recomputation to the model's code";
  if (s.precision != DType::kFloat32) return "leaves mixed precision to the training loop";
  if (s.offload != Offload::kNone) return "has no such offload";
  if (s.sp > 0) return "leaves sequence parallelism to the model's layers";
  if (s.cp > 1) return "leaves context parallelism to the model's attention";
  if (s.ep > 1) return "leaves expert parallelism to the model's layers";
  if (s.schedule == Strategy::Pipeline::kZeroBubble)
    return "has no zero-bubble schedule in dynamic graph mode";
  if (s.vpp > 1) return "takes virtual stages from the model's PipelineLayer, not its strategy";
  if (s.pp == 1 && ExportedBatch(s, model).count > 1)
    return "leaves gradient accumulation to the training loop, except in a pipeline";
  if (s.pp > 1) {
    const Ints& layers = model.LayersPerStage(s.pp);
    if (layers.empty() || std::ranges::count(layers, layers.front()) != s.pp)
      return "leaves stages of unequal numbers of layers to the model's code";
  }
  const std::string why = WhyNotDivided("tp", s.tp, "vocabulary", model.vocabulary);
  return why.empty() ? WhyNotDivided("tp", s.tp, "feed-forward width", model.inner_width) : why;
}

// Fleet counts sharded replicas apart from plain ones.
std::string FleetStrategy(const Strategy& s, const ModelOutline& model) {
  const ExportedBatch batch(s, model);
  const int64_t shards = ZeroShards(s);
  Json strategy = {{"hybrid_configs",
                    {{"dp_degree", s.dp / shards},
                     {"mp_degree", s.tp},
                     {"pp_degree", s.pp},
                     {"sharding_degree", shards}}},
                   {"recompute", false},
                   {"amp", false},
                   {"sharding", s.zero > 0}};
  if (s.zero > 0) strategy["sharding_configs"] = {{"stage", s.zero}, {"sharding_degree", shards}};
  if (s.pp > 1) {
    strategy.update(
        {{"pipeline", true},
         {"pipeline_configs",
          {{"micro_batch_size", batch.micro_batch}, {"accumulate_steps", batch.count}}}});
  }
  return JsonText(strategy);
}

}  // namespace

FrameworkExport PaddleExport() {
  return {"paddle", "Paddle's Fleet", "paddle_strategy.json", WhyNotInFleet, FleetStrategy};
}

}  // namespace shakedown

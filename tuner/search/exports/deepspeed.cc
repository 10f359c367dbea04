// The configuration of DeepSpeed 0.20.

#include <algorithm>

#include "base/json.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

// A single replica has nothing to shard, so it takes the stage that its other keys need.
int64_t DeepSpeedStage(const Strategy& s) {
  if (s.dp > 1) return s.zero;
  if (s.offload == Offload::kAll) return 3;
  return std::max<int64_t>(s.zero, s.offload != Offload::kNone || s.precision != DType::kFloat32);
}

std::string WhyNotInDeepSpeed(const Strategy& s, const ModelOutline& model) {
  if (s.pp > 1) return "needs pipeline parallelism written into the model";
  if (s.sp > 0) return "has no sequence parallelism within its tensor parallelism";
  if (s.cp > 1) return "needs context parallelism written into the model or the training loop";
  if (s.ep_capacity > 0) return "sizes its experts' buffers as it runs, so it has no ep_capacity";
  // MiCS is gone, and hpZ keeps a second copy of the weights beside shards over all ranks.
  if (s.zero_group() < s.dp) return "has no hybrid sharding";
  if (s.recomputes()) return "leaves recomputation to the model's code";
  const int64_t stage = DeepSpeedStage(s);
  if (s.precision != DType::kFloat32 && stage == 0)
    return "keeps fp32 gradients for a half-precision model only under ZeRO";
  if (s.offload == Offload::kOptimizer && stage < 1) return "offloads only under ZeRO";
  if (s.offload == Offload::kAll && stage < 3) return "offloads weights only under ZeRO stage 3";
  return WhyNotByTensorPlan(s, model);
}

std::string DeepSpeedConfig(const Strategy& s, const ModelOutline& model) {
  const ExportedBatch batch(s, model);
  Json zero = {{"stage", DeepSpeedStage(s)}};
  const Json host = {{"device", "cpu"}, {"pin_memory", true}};
  if (s.offload != Offload::kNone) zero["offload_optimizer"] = host;
  if (s.offload == Offload::kAll) zero["offload_param"] = host;
  Json config = {{"train_micro_batch_size_per_gpu", batch.micro_batch},
                 {"gradient_accumulation_steps", batch.count},
                 {"zero_optimization", zero},
                 {"bf16", {{"enabled", s.precision == DType::kBFloat16}}},
                 {"fp16", {{"enabled", s.precision == DType::kFloat16}}}};
  // It checks this against all ranks, before it takes those of tp out.
  if (s.tp == 1) config["train_batch_size"] = model.batch_size;
  // Left out, both would be the model's precision.
  if (s.precision != DType::kFloat32) {
    config["communication_data_type"] = ValueOf(s, "reduce_dtype");
    config["data_types"] = {{"grad_accum_dtype", "fp32"}};
  }
  if (s.tp > 1) {
    config["tensor_parallel"] = {{"autotp_size", s.tp},
                                 {"vocab_parallel_embedding", true},
                                 {"vocab_parallel_lm_head", true}};
  }
  if (s.ep > 1) config["expert_parallel"] = {{"enabled", true}, {"autoep_size", s.ep}};
  return JsonText(config);
}

}  // namespace

FrameworkExport DeepSpeedExport() {
  return {"deepspeed", "DeepSpeed", "deepspeed_config.json", WhyNotInDeepSpeed, DeepSpeedConfig};
}

}  // namespace shakedown

// The launch configuration of accelerate 1.16, for DDP or FSDP2.

#include "base/strings.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

std::string WhyNotInAccelerateFsdp(const Strategy& s, const ModelOutline& model) {
  if (!model.is_transformer)
    return "wraps only transformer layers in FSDP, and none is recognized in this model";
  if (s.tp > 1) return "cannot prepare a model of transformers 5.17 for both tp and FSDP";
  // With one micro-batch, stages 1 and 2 are the same program.
  if (s.zero == 1 && ExportedBatch(s, model).count > 1)
    return "has ZeRO stage 1 with micro-batches only through DeepSpeed";
  if (s.precision == DType::kFloat16) return "would sum FSDP's gradients in fp16";
  if (s.reduce_dtype != s.precision)
    return "sums FSDP's gradients in the model's precision, so it needs reduce_dtype=bf16";
  if (s.offload != Offload::kNone && (s.offload != Offload::kAll || s.zero < 3))
    return "offloads only the weights and the optimizer's state together, under zero=3";
  if (s.recompute.kind == Recomputation::Kind::kSelective) return "recomputes only whole layers";
  if (s.cp > 1) {
    if (s.cp_mode == ContextMode::kUlysses) return "has Ulysses only through DeepSpeed";
    if (!model.is_llama_like || model.has_sliding_window)
      return "has context parallelism only for decoders like Llama, without a sliding window";
    if (s.zero_group() == 1 && s.dp > 1) return "refuses cp beside replicas that are not sharded";
  }
  return WhyNotByLayers(s);
}

std::string WhyNotInAccelerateDdp(const Strategy& s) {
  if (s.cp > 1) return "shards the weights over the ranks of cp, so it needs zero";
  if (s.tp > 1 && s.dp > 1) return "refuses tp beside replicas that are not sharded";
  if (s.recomputes()) return "leaves recomputation to the model's code, except under FSDP";
  if (s.offload != Offload::kNone) return "offloads only under FSDP";
  if (s.reduce_dtype != DType::kFloat32 && s.dp > 1)
    return "leaves the type of DDP's sums to a hook in the training script";
  return "";
}

std::string WhyNotInAccelerate(const Strategy& s, const ModelOutline& model) {
  if (s.pp > 1) return "has no pipeline parallelism for training";
  if (s.sp > 0) return "has no sequence parallelism within its tensor parallelism";
  if (s.ep > 1) return "has no expert parallelism";
  std::string why = ZeroShards(s) > 1 ? WhyNotInAccelerateFsdp(s, model) : WhyNotInAccelerateDdp(s);
  if (why.empty()) why = WhyNotByTensorPlan(s, model);
  return why.empty() ? WhyNotDivided("tp", s.tp, "vocabulary", model.vocabulary) : why;
}

std::string AccelerateConfig(const Strategy& s, const ModelOutline& model) {
  const ExportedBatch batch(s, model);
  const bool shards = ZeroShards(s) > 1;
  const char* const type = shards ? "FSDP" : s.ranks() > 1 ? "MULTI_GPU" : "'NO'";
  std::string text = fmt::format(
      R"(# accelerate has no key for the batch. The training script must have these:
#   DataLoader(batch_size={})
#   Accelerator(gradient_accumulation_steps={})
compute_environment: LOCAL_MACHINE
distributed_type: {}
num_processes: {}
mixed_precision: '{}'
)",
      batch.micro_batch, batch.count, type, s.ranks(),
      s.precision == DType::kFloat32 ? "no" : ValueOf(s, "precision"));
  if (shards) {
    text += fmt::format(R"(fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: {}
  fsdp_offload_params: {}
  fsdp_activation_checkpointing: {}
  fsdp_cpu_ram_efficient_loading: false
)",
                        s.zero == 3, s.offload == Offload::kAll, s.recomputes());
  }
  if (shards || s.tp > 1) {
    const int64_t sharded = shards ? s.zero_group() : 1;
    text += fmt::format(R"(parallelism_config:
  parallelism_config_dp_replicate_size: {}
  parallelism_config_dp_shard_size: {}
  parallelism_config_tp_size: {}
  parallelism_config_cp_size: {}
)",
                        s.dp / sharded, sharded, s.tp, s.cp);
  }
  // Its "alltoall" passes the keys and values round a ring.
  if (s.cp > 1) {
    text += fmt::format("  parallelism_config_cp_comm_strategy: {}\n",
                        s.cp_mode == ContextMode::kRing ? "alltoall" : "allgather");
  }
  return text;
}

}  // namespace

FrameworkExport AccelerateExport() {
  return {"accelerate", "accelerate", "accelerate_config.yaml", WhyNotInAccelerate,
          AccelerateConfig};
}

}  // namespace shakedown

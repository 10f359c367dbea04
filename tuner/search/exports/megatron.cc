// The flags of Megatron-LM, as of megatron-core 0.21.

#include <algorithm>

#include "base/strings.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

bool UsesMegatronFsdp(const Strategy& s) { return s.zero > 1 && ZeroShards(s) > 1; }

std::string WhyNotInMegatronLayers(const Strategy& s, const ModelOutline& model) {
  if (model.key_value_heads % s.tp != 0 && s.tp % model.key_value_heads != 0) {
    return fmt::format("needs tp {} to be a divisor or a multiple of the {} key/value heads", s.tp,
                       model.key_value_heads);
  }
  if (model.experts > 0 && s.tp > 1 && s.sp == 0)
    return "trains a mixture of experts under tp only with sp=1";
  if (s.ep_capacity > 0) return "drops the tokens past a capacity, so it has no ep_capacity";
  const std::string why = WhyNotDivided("tp", s.tp, "experts' width", model.expert_width);
  return why.empty() ? WhyNotDivided("tp", s.tp, "feed-forward width", model.inner_width) : why;
}

std::string WhyNotInMegatronSequence(const Strategy& s, const ModelOutline& model) {
  if (s.cp > 1) {
    if (model.sequence % (2 * s.cp) != 0)
      return fmt::format("needs 2 x cp {} to divide the sequence of {}", s.cp, model.sequence);
    // Transformer Engine's attention asserts these two.
    if (s.cp_mode == ContextMode::kRing && model.has_sliding_window)
      return "has no sliding window in its ring attention";
    if (s.cp_mode == ContextMode::kUlysses && model.key_value_heads % (s.cp * s.tp) != 0)
      return WhyNotDivided("cp x tp =", s.cp * s.tp, "key/value head count", model.key_value_heads);
  }
  // Ours may shard the samples instead.
  return s.sp > 0 ? WhyNotDivided("tp", s.tp, "per-rank sequence", model.sequence / s.cp) : "";
}

std::string WhyNotInMegatronPipeline(const Strategy& s, const ModelOutline& model) {
  if (s.schedule == Strategy::Pipeline::kZeroBubble) return "has no zero-bubble schedule";
  if (const int64_t count = ExportedBatch(s, model).count; s.vpp > 1 && count < s.pp)
    return fmt::format("interleaves no fewer micro-batches than pp {}, and there are {}", s.pp,
                       count);
  return WhyNotInWholeLayers(s, model);
}

std::string WhyNotInMegatronMemory(const Strategy& s, const ModelOutline& model) {
  if (s.offload == Offload::kAll) return "does not offload weights";
  if (s.offload == Offload::kOptimizer && s.dp * s.cp > 1 && s.zero != 1)
    return "offloads only the state of its distributed optimizer, which is zero=1";
  if (s.recompute.kind == Recomputation::Kind::kSelective && model.experts == 0)
    return "recomputes a dense layer's activation function only together with its matmuls";
  return WhyNotByLayers(s);
}

std::string WhyNotInMegatron(const Strategy& s, const ModelOutline& model) {
  if (!model.is_transformer && (s.tp * s.cp * s.pp > 1 || s.recomputes() || UsesMegatronFsdp(s)))
    return "shards and recomputes only transformer layers, and none is recognized in this model";
  for (const auto why_not : {WhyNotInMegatronMemory, WhyNotInMegatronLayers,
                             WhyNotInMegatronSequence, WhyNotInMegatronPipeline}) {
    if (std::string why = why_not(s, model); !why.empty()) return why;
  }
  return "";
}

// Without these flags, Megatron-LM gives each stage as many layers, or asserts.
std::string MegatronStages(const Strategy& s, const Ints& layers) {
  const auto all_equal = [](auto begin, auto end) {
    return std::adjacent_find(begin, end, std::not_equal_to()) == end;
  };
  if (all_equal(layers.begin(), layers.end()))
    return s.vpp > 1 ? fmt::format(" --num-virtual-stages-per-pipeline-rank {}", s.vpp) : "";
  if (s.vpp == 1 && layers.front() > 0 && layers.back() > 0 &&
      all_equal(layers.begin() + 1, layers.end() - 1)) {
    std::string flags = fmt::format(" --decoder-first-pipeline-num-layers {}", layers.front());
    if (layers.size() > 2)
      flags += fmt::format(" --decoder-last-pipeline-num-layers {}", layers.back());
    return flags;
  }
  Strings stages;
  for (const int64_t count : layers) stages.emplace_back(count, 't');
  return fmt::format(" --pipeline-model-parallel-layout 'E{}L'", Join(stages, "|"));
}

std::string MegatronPipeline(const Strategy& s, const ModelOutline& model) {
  if (s.pp == 1) return "";
  std::string flags = MegatronStages(s, model.LayersPerStage(s.pp * s.vpp));
  if (s.vpp == 1) return flags;
  // Its rounds have pp micro-batches unless it is told, and it asserts if the last has fewer.
  const int64_t count = ExportedBatch(s, model).count;
  int64_t round = s.pp;
  while (count % round != 0) ++round;
  if (round > s.pp)
    flags += fmt::format(" --microbatch-group-size-per-virtual-pipeline-stage {}", round);
  return flags;
}

std::string MegatronSharding(const Strategy& s) {
  std::string flags;
  if (s.zero > 0 || s.offload != Offload::kNone) flags += " --use-distributed-optimizer";
  if (UsesMegatronFsdp(s)) {
    flags += fmt::format(
        " --use-megatron-fsdp --data-parallel-sharding-strategy {} --ckpt-format fsdp_dtensor",
        s.zero == 2 ? "optim_grads" : "optim_grads_params");
  }
  if (s.zero_group() < s.dp)
    flags += fmt::format(" --num-distributed-optimizer-instances {}", s.dp / s.zero_group());
  if (s.offload != Offload::kNone)
    flags += " --optimizer-cpu-offload --use-precision-aware-optimizer";
  return flags;
}

std::string MegatronPrecision(const Strategy& s) {
  if (s.precision == DType::kFloat32) return "";
  std::string flags =
      s.precision == DType::kBFloat16 ? " --bf16" : " --fp16 --accumulate-allreduce-grads-in-fp32";
  if (UsesMegatronFsdp(s)) flags += " --megatron-fsdp-main-grads-dtype fp32";
  // The first flag alone would add up the micro-batches in bf16 too.
  if (s.reduce_dtype == DType::kBFloat16) {
    flags += " --grad-reduce-in-bf16";
    flags += UsesMegatronFsdp(s) ? " --megatron-fsdp-grad-comm-dtype bf16"
                                 : " --ddp-param-name-patterns-for-fp32-local-accumulation all";
  }
  return flags;
}

std::string MegatronFlags(const Strategy& s, const ModelOutline& model) {
  std::string flags = fmt::format(
      "--tensor-model-parallel-size {} --pipeline-model-parallel-size {} --global-batch-size {} "
      "--micro-batch-size {}",
      s.tp, s.pp, model.batch_size, ExportedBatch(s, model).micro_batch);
  if (s.sp > 0) flags += " --sequence-parallel";
  if (s.cp > 1) {
    flags += fmt::format(" --context-parallel-size {} --cp-comm-type {}", s.cp,
                         s.cp_mode == ContextMode::kRing      ? "p2p"
                         : s.cp_mode == ContextMode::kUlysses ? "a2a"
                                                              : "all_gather");
  }
  if (s.ep > 1) {
    flags += fmt::format(
        " --expert-model-parallel-size {} --expert-tensor-parallel-size {} "
        "--moe-token-dispatcher-type alltoall",
        s.ep, s.tp);
  }
  flags += MegatronPipeline(s, model) + MegatronSharding(s);
  if (s.recompute.kind == Recomputation::Kind::kSelective) {
    flags += " --recompute-granularity selective --recompute-modules layernorm moe_act";
    flags += " --moe-grouped-gemm";
  } else if (s.recomputes()) {
    flags += " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1";
  }
  return flags + MegatronPrecision(s) + "\n";
}

}  // namespace

FrameworkExport MegatronExport() {
  return {"megatron", "Megatron-LM", "megatron_flags.txt", WhyNotInMegatron, MegatronFlags};
}

}  // namespace shakedown

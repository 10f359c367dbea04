// A module for the recipes of torchtitan 0.4, which are Python functions. Only numbers and our own
// words go into it.

#include <algorithm>

#include "base/strings.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

std::string WhyNotInTitanMesh(const Strategy& s, const ModelOutline& model) {
  if (s.cp > 1) {
    if (s.zero == 0) return "shards the weights over the ranks of cp, so it needs zero";
    if (s.cp_mode == ContextMode::kRing) return "has no ring attention";
    if (s.cp_mode == ContextMode::kUlysses && model.key_value_heads % (s.cp * s.tp) != 0)
      return WhyNotDivided("cp x tp =", s.cp * s.tp, "key/value head count", model.key_value_heads);
  }
  if (s.ep > 1 && s.zero == 0) return "takes the ranks of ep from those of FSDP, so it needs zero";
  if (s.ep_capacity > 0) return "drops the tokens past a capacity, so it has no ep_capacity";
  const int64_t tokens = ExportedBatch(s, model).micro_batch * model.sequence;
  if (const int64_t pieces = s.cp * (s.sp > 0 ? s.tp : 1); tokens % pieces != 0)
    return fmt::format("needs the {} tokens of a micro-batch to divide into {} shards", tokens,
                       pieces);
  return WhyNotByTensorPlan(s, model);
}

std::string WhyNotInTitanPipeline(const Strategy& s, const ModelOutline& model) {
  if (s.pp == 1) return "";
  if (model.ties_embedding) return "has no pipeline for a model with a tied embedding";
  if (s.zero > 1 && ZeroShards(s) > 1)
    return "keeps whole gradients until a pipeline's last micro-batch, which is zero=1";
  const int64_t count = ExportedBatch(s, model).count;
  if (count < s.pp)
    return fmt::format("needs no fewer micro-batches than pp {}, and there are {}", s.pp, count);
  if (s.schedule != Strategy::Pipeline::k1f1b && count % (count / s.pp) != 0) {
    return fmt::format("runs {} micro-batches in {} rounds, which must be of one size", count,
                       count / s.pp);
  }
  return WhyNotInWholeLayers(s, model);
}

std::string WhyNotInTitanMemory(const Strategy& s, const ModelOutline& /*model*/) {
  if (s.precision == DType::kFloat16) return "has no fp16";
  if (s.offload == Offload::kOptimizer ||
      (s.offload == Offload::kAll && s.zero < 3 && s.dp * s.cp > 1))
    return "offloads only the weights and the optimizer's state together, under zero=3";
  return WhyNotByLayers(s);
}

std::string WhyNotInTorchtitan(const Strategy& s, const ModelOutline& model) {
  if (!model.is_llama_like) return "has recipes only for decoders like Llama";
  for (const auto why_not : {WhyNotInTitanMemory, WhyNotInTitanMesh, WhyNotInTitanPipeline}) {
    if (std::string why = why_not(s, model); !why.empty()) return why;
  }
  return "";
}

const char* PythonBool(bool value) { return value ? "True" : "False"; }

// A list of modules for each stage.
std::string TitanStages(const Ints& layers) {
  std::string text;
  int64_t first = 0;
  for (size_t stage = 0; stage < layers.size(); ++stage) {
    text += fmt::format("            [{}*layers({}, {}){}],\n",
                        stage == 0 ? R"("tok_embeddings", )" : "", first, first + layers[stage],
                        stage + 1 == layers.size() ? R"(, "norm", "lm_head")" : "");
    first += layers[stage];
  }
  return text;
}

std::string TitanParallelism(const Strategy& s, const ModelOutline& model) {
  std::string text;
  const auto set = [&](const char* field, const auto& value) {
    text += fmt::format("        {}={},\n", field, value);
  };
  const int64_t sharded = s.zero > 0 ? s.zero_group() : 1;
  set("data_parallel_replicate_degree", s.dp / sharded);
  set("data_parallel_shard_degree", sharded);
  set("fsdp_reshard_after_forward",
      s.pp == 1 && (s.zero == 3 || s.offload == Offload::kAll) ? R"("always")" : R"("never")");
  set("fsdp_defer_gradient_reduction", PythonBool(s.zero < 2 && s.offload == Offload::kNone));
  set("tensor_parallel_degree", s.tp);
  set("enable_sequence_parallel", PythonBool(s.sp > 0));
  set("expert_parallel_degree", s.ep);
  set("pipeline_parallel_degree", s.pp);
  if (s.pp == 1) return text;
  set("pipeline_parallel_schedule", s.schedule == Strategy::Pipeline::k1f1b ? R"("1F1B")"
                                    : s.schedule == Strategy::Pipeline::kInterleaved
                                        ? R"("Interleaved1F1B")"
                                        : R"("InterleavedZeroBubble")");
  set("num_pp_microbatches", ExportedBatch(s, model).count);
  set("pipeline_parallel_module_fqns_per_model_part",
      fmt::format("[\n{}        ]", TitanStages(model.LayersPerStage(s.pp * s.vpp))));
  return text;
}

std::string TitanSettings(const Strategy& s, const ModelOutline& model) {
  std::string text;
  const auto set = [&](const char* field, const auto& value) {
    text += fmt::format("    config.{} = {}\n", field, value);
  };
  const auto name_of = [](DType type) {
    return type == DType::kBFloat16 ? R"("bfloat16")" : R"("float32")";
  };
  set("training.num_tokens_per_microbatch_per_dp_rank",
      fmt::format("{} * SEQ_LEN", ExportedBatch(s, model).micro_batch));
  set("training.num_tokens_per_train_step", fmt::format("{} * SEQ_LEN", model.batch_size));
  set("training.dtype", name_of(DType::kFloat32));
  set("training.mixed_precision_param", name_of(s.precision));
  set("training.mixed_precision_reduce", name_of(s.reduce_dtype));
  set("training.enable_cpu_offload", PythonBool(s.offload == Offload::kAll));
  // Or every shard would start from the same random numbers.
  if (s.offload == Offload::kAll) set("debug.distinct_seed_mesh_axes", R"(["pp", "dp_shard"])");
  // Its default dispatcher waits for the host, which a CUDA graph cannot.
  if (s.ep > 1) set("training.disable_cuda_graphs", "True");
  // Its regions are the matmuls, attention and the collectives. All else is computed again.
  set("activation_remat", s.recompute.kind == Recomputation::Kind::kSelective
                              ? R"(remat.ActivationRematConfig(save_regions=["*"]))"
                          : s.recomputes() ? "remat.FullActivationRematConfig()"
                                           : "None");
  if (s.cp == 1) return text + "    return apply_transforms(config, [])\n";
  const bool by_heads = s.cp_mode == ContextMode::kUlysses;
  // A recipe that had this degree from the start would be refused for its attention kernels.
  set("parallelism.context_parallel_degree", s.cp);
  if (!by_heads)
    set("parallelism.context_parallel_load_balancer", "HeadTailCPLoadBalancer.Config()");
  text += "    kernels = {\n";
  for (const std::string kind : {"Flex", "SlidingWindowFlex", "Varlen"}) {
    if (kind == "Varlen" && !by_heads) continue;
    text += fmt::format("        attention.{0}InnerAttention: cp_attention.{1}{0}InnerAttention,\n",
                        kind, by_heads ? "Ulysses" : "AllGatherKV");
  }
  return text +
         "    }\n    return apply_transforms(config, "
         "[ContextParallelTransform(inner_attention_map=kernels)])\n";
}

constexpr const char* kTitanModule = R"py("""{strategy}, on {ranks} rank(s).

torchtitan builds a model for its layout. Have your recipe pass these two arguments to
build_model_config, and the second to Trainer.Config too:

    def tuned():
        return apply(your_recipe(seq_len=SEQ_LEN, parallelism=parallelism()))
"""

from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.config.transform import apply_transforms
from torchtitan.distributed import activation_remat as remat
{imports}
SEQ_LEN = {sequence}
LAYERS = {layers}


def layers(first, end):
    return [f"layers.{{i}}" for i in range(first, end)]


def parallelism():
    return ParallelismConfig(
{parallelism}    )


def apply(config):
    if config.parallelism != parallelism():
        raise ValueError("build the recipe with parallelism=parallelism()")
    if (config.training.max_context_length, len(config.model.layers)) != (SEQ_LEN, LAYERS):
        raise ValueError(f"this strategy is for {{LAYERS}} layers and sequences of {{SEQ_LEN}}")
{settings})py";

constexpr const char* kTitanContextImports =
    R"(from torchtitan.config.transform import ContextParallelTransform
from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer
from torchtitan.models.common.attention import attention, cp_attention
)";

std::string TorchtitanModule(const Strategy& s, const ModelOutline& model) {
  return fmt::format(fmt::runtime(kTitanModule), fmt::arg("strategy", ToString(s)),
                     fmt::arg("ranks", s.ranks()),
                     fmt::arg("imports", s.cp > 1 ? kTitanContextImports : ""),
                     fmt::arg("sequence", model.sequence), fmt::arg("layers", model.layers),
                     fmt::arg("parallelism", TitanParallelism(s, model)),
                     fmt::arg("settings", TitanSettings(s, model)));
}

}  // namespace

FrameworkExport TorchtitanExport() {
  return {"torchtitan", "torchtitan", "torchtitan_config.py", WhyNotInTorchtitan, TorchtitanModule};
}

}  // namespace shakedown

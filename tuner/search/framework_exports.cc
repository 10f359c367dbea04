#include "tuner/search/framework_exports.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/strings.h"

namespace shakedown {
namespace {

struct Sizes {
  int64_t micro_batch;
  int64_t accumulated;
};

Sizes SizesOf(const Strategy& s, const ModelOutline& model) {
  const int64_t share = std::max<int64_t>(model.batch_size / s.dp, 1);
  const int64_t micro_batch = s.micro_batch > 0 ? s.micro_batch : share;
  return {micro_batch, share / micro_batch};
}

bool AllEqual(Ints::const_iterator begin, Ints::const_iterator end) {
  return std::adjacent_find(begin, end, std::not_equal_to()) == end;
}

// We pad a size that tp does not divide. Megatron-LM's and Fleet's parallel layers assert.
std::string WhyNotDivided(const char* what, int64_t size, const Strategy& s) {
  if (size % s.tp == 0) return "";
  return fmt::format("needs tp {} to divide the {} of {}", s.tp, what, size);
}

std::string WhyNotInDeepSpeed(const Strategy& s, const ModelOutline& /*model*/) {
  if (s.tp > 1 || s.pp > 1) return "needs tensor and pipeline parallelism written into the model";
  if (s.recomputes()) return "leaves recomputation to the model's code";
  if (s.offload == Offload::kOptimizer && s.zero < 1) return "offloads only under ZeRO";
  if (s.offload == Offload::kAll && s.zero < 3) return "offloads weights only under ZeRO stage 3";
  return "";
}

std::string DeepSpeed(const Strategy& s, const ModelOutline& model) {
  const Sizes sizes = SizesOf(s, model);
  Json zero = {{"stage", s.zero}};
  const Json host = {{"device", "cpu"}, {"pin_memory", true}};
  if (s.offload != Offload::kNone) zero["offload_optimizer"] = host;
  if (s.offload == Offload::kAll) zero["offload_param"] = host;
  const Json config = {{"train_batch_size", model.batch_size},
                       {"train_micro_batch_size_per_gpu", sizes.micro_batch},
                       {"gradient_accumulation_steps", sizes.accumulated},
                       {"zero_optimization", zero},
                       {"bf16", {{"enabled", s.precision == DType::kBFloat16}}},
                       {"fp16", {{"enabled", s.precision == DType::kFloat16}}}};
  return JsonText(config);
}

std::string WhyNotInMegatron(const Strategy& s, const ModelOutline& model) {
  if (s.zero > 1) return "has only ZeRO stage 1 in its distributed optimizer";
  if (s.offload != Offload::kNone) return "has no such offload";
  if (!model.is_transformer && (s.tp > 1 || s.pp > 1 || s.recomputes()))
    return "shards and recomputes only transformer layers, and none is recognized in this model";
  // Our last segment is not recomputed, and its others are balanced by cost.
  if (s.recomputes() && s.recompute != Strategy::kFullRecomputation)
    return "recomputes by layers, so only recompute=full carries over";
  if (model.key_value_heads % s.tp != 0 && s.tp % model.key_value_heads != 0) {
    return fmt::format("needs tp {} to be a divisor or a multiple of the {} key/value heads", s.tp,
                       model.key_value_heads);
  }
  if (s.pp > 1) {
    // The first stage may hold only the embedding, and the last only the loss.
    const Ints layers = model.LayersPerStage(s.pp);
    if (layers.empty() || std::find(layers.begin() + 1, layers.end() - 1, 0) != layers.end() - 1)
      return fmt::format("keeps layers whole, and {} are too few for pp {}", model.layers, s.pp);
  }
  return WhyNotDivided("feed-forward width", model.inner_width, s);
}

// Without these flags, Megatron-LM gives each stage as many layers, or asserts.
std::string MegatronStages(const Ints& layers) {
  if (AllEqual(layers.begin(), layers.end())) return "";
  if (layers.front() > 0 && layers.back() > 0 && AllEqual(layers.begin() + 1, layers.end() - 1)) {
    std::string flags = fmt::format(" --decoder-first-pipeline-num-layers {}", layers.front());
    if (layers.size() > 2)
      flags += fmt::format(" --decoder-last-pipeline-num-layers {}", layers.back());
    return flags;
  }
  Strings stages;
  for (const int64_t count : layers) stages.emplace_back(count, 't');
  return fmt::format(" --pipeline-model-parallel-layout 'E{}L'", Join(stages, "|"));
}

std::string Megatron(const Strategy& s, const ModelOutline& model) {
  std::string flags = fmt::format(
      "--tensor-model-parallel-size {} --pipeline-model-parallel-size {} --global-batch-size {} "
      "--micro-batch-size {}",
      s.tp, s.pp, model.batch_size, SizesOf(s, model).micro_batch);
  if (s.pp > 1) flags += MegatronStages(model.LayersPerStage(s.pp));
  if (s.zero > 0) flags += " --use-distributed-optimizer";
  if (s.recomputes())
    flags += " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1";
  if (s.precision != DType::kFloat32)
    flags += s.precision == DType::kBFloat16 ? " --bf16" : " --fp16";
  return flags + "\n";
}

// Fleet's hybrid parallelism runs in dynamic graph mode, which reads few keys of the strategy.
std::string WhyNotInPaddle(const Strategy& s, const ModelOutline& model) {
  if (s.zero > 1) return "takes ZeRO stages 2 and 3 from group_sharded_parallel, not its strategy";
  if (s.recomputes()) return "leaves recomputation to the model's code";
  if (s.precision != DType::kFloat32) return "leaves mixed precision to the training loop";
  if (s.offload != Offload::kNone) return "has no such offload";
  if (s.pp == 1 && SizesOf(s, model).accumulated > 1)
    return "leaves gradient accumulation to the training loop, except in a pipeline";
  if (s.pp > 1) {
    const Ints layers = model.LayersPerStage(s.pp);
    if (layers.empty() || !AllEqual(layers.begin(), layers.end()))
      return "leaves stages of unequal numbers of layers to the model's code";
  }
  const std::string why = WhyNotDivided("vocabulary", model.vocabulary, s);
  return why.empty() ? WhyNotDivided("feed-forward width", model.inner_width, s) : why;
}

// The fields of fleet.DistributedStrategy. Fleet counts sharded replicas apart from plain ones.
std::string Paddle(const Strategy& s, const ModelOutline& model) {
  const Sizes sizes = SizesOf(s, model);
  Json strategy = {{"hybrid_configs",
                    {{"dp_degree", s.zero > 0 ? 1 : s.dp},
                     {"mp_degree", s.tp},
                     {"pp_degree", s.pp},
                     {"sharding_degree", s.zero > 0 ? s.dp : 1}}},
                   {"recompute", false},
                   {"amp", false},
                   {"sharding", s.zero > 0}};
  if (s.zero > 0) strategy["sharding_configs"] = {{"stage", s.zero}, {"sharding_degree", s.dp}};
  if (s.pp > 1) {
    strategy.update(
        {{"pipeline", true},
         {"pipeline_configs",
          {{"micro_batch_size", sizes.micro_batch}, {"accumulate_steps", sizes.accumulated}}}});
  }
  return JsonText(strategy);
}

struct Framework {
  const char* name;
  const char* title;
  const char* file;
  // The rest of a sentence that starts with the title.
  std::string (*why_not)(const Strategy&, const ModelOutline&);
  std::string (*write)(const Strategy&, const ModelOutline&);
};

constexpr std::array kFrameworks = {
    Framework{"deepspeed", "DeepSpeed", "deepspeed_config.json", WhyNotInDeepSpeed, DeepSpeed},
    Framework{"megatron", "Megatron-LM", "megatron_flags.txt", WhyNotInMegatron, Megatron},
    Framework{"paddle", "Paddle's Fleet", "paddle_strategy.json", WhyNotInPaddle, Paddle}};

}  // namespace

std::string WhyNotIn(const std::string& framework, const Strategy& strategy,
                     const ModelOutline& model) {
  const auto* const known = std::ranges::find(kFrameworks, framework, &Framework::name);
  Require(known != kFrameworks.end(), "there is no export for {}", framework);
  if (strategy.zero_group() < strategy.dp)
    return fmt::format("{} gets no export of hybrid sharding", known->title);
  for (const char* key : {"sp", "cp", "ep", "schedule"}) {
    if (ValueOf(strategy, key) != ValueOf({}, key))
      return fmt::format("{} gets no export of {}", known->title, key);
  }
  if (strategy.reduce_dtype != DType::kFloat32)
    return fmt::format("{} gets no export of reduce_dtype", known->title);
  const std::string why = strategy.tp_mode == Strategy::TensorMode::k1d
                              ? known->why_not(strategy, model)
                              : "has no 2D, 2.5D or 3D tensor parallelism";
  return why.empty() ? why : fmt::format("{} {}", known->title, why);
}

std::map<std::string, std::string> FrameworkExports(const Strategy& strategy,
                                                    const ModelOutline& model) {
  std::map<std::string, std::string> files;
  for (const Framework& framework : kFrameworks) {
    if (WhyNotIn(framework.name, strategy, model).empty())
      files[framework.file] = framework.write(strategy, model);
  }
  return files;
}

Strings MissingExports(const Strategy& strategy, const ModelOutline& model) {
  Strings sentences;
  for (const Framework& framework : kFrameworks) {
    if (const std::string why = WhyNotIn(framework.name, strategy, model); !why.empty()) {
      sentences.push_back(fmt::format(
          "{} is not written, as it would not reproduce the winner: {}.", framework.file, why));
    }
  }
  return sentences;
}

Strings FrameworkExportNames() {
  Strings names;
  names.reserve(kFrameworks.size());
  for (const Framework& framework : kFrameworks) names.emplace_back(framework.file);
  return names;
}

}  // namespace shakedown

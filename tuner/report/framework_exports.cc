#include "tuner/report/framework_exports.h"

#include <nlohmann/json.hpp>

#include "tuner/search/space.h"

namespace shakedown {
namespace {

using Json = nlohmann::ordered_json;

struct Sizes {
  int64_t batch;
  int64_t micro_batch;
  int64_t accumulated;
};

// DeepSpeed leaves recomputation to the model's code.
std::string DeepSpeed(const Strategy& s, const Sizes& sizes) {
  Json zero = {{"stage", s.zero}};
  const Json host = {{"device", "cpu"}, {"pin_memory", true}};
  if (s.offload != Strategy::Offload::kNone) zero["offload_optimizer"] = host;
  if (s.offload == Strategy::Offload::kAll) zero["offload_param"] = host;
  const Json config = {{"train_batch_size", sizes.batch},
                       {"train_micro_batch_size_per_gpu", sizes.micro_batch},
                       {"gradient_accumulation_steps", sizes.accumulated},
                       {"zero_optimization", zero},
                       {"bf16", {{"enabled", s.precision == DType::kBFloat16}}},
                       {"fp16", {{"enabled", s.precision == DType::kFloat16}}}};
  return config.dump(2) + "\n";
}

std::string Megatron(const Strategy& s, const Sizes& sizes) {
  std::string flags = fmt::format(
      "--tensor-model-parallel-size {} --pipeline-model-parallel-size {} --global-batch-size {} "
      "--micro-batch-size {}",
      s.tp, s.pp, sizes.batch, sizes.micro_batch);
  if (s.zero > 0) flags += " --use-distributed-optimizer";
  if (s.recompute > 0)
    flags += " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1";
  if (s.precision != DType::kFloat32)
    flags += s.precision == DType::kBFloat16 ? " --bf16" : " --fp16";
  return flags + "\n";
}

// The fields of fleet.DistributedStrategy. Fleet counts sharded replicas apart from plain ones.
std::string Paddle(const Strategy& s, const Sizes& sizes) {
  Json strategy = {{"hybrid_configs",
                    {{"dp_degree", s.zero > 0 ? 1 : s.dp},
                     {"mp_degree", s.tp},
                     {"pp_degree", s.pp},
                     {"sharding_degree", s.zero > 0 ? s.dp : 1}}},
                   {"recompute", s.recompute > 0},
                   {"amp", s.precision != DType::kFloat32},
                   {"sharding", s.zero > 0}};
  if (s.zero > 0) strategy["sharding_configs"] = {{"stage", s.zero}, {"sharding_degree", s.dp}};
  if (s.precision == DType::kBFloat16) strategy["amp_configs"] = {{"use_pure_bf16", true}};
  if (s.pp > 1) {
    strategy.update(
        {{"pipeline", true},
         {"pipeline_configs",
          {{"micro_batch_size", sizes.micro_batch}, {"accumulate_steps", sizes.accumulated}}}});
  } else if (sizes.accumulated > 1) {
    strategy.update({{"gradient_merge", true},
                     {"gradient_merge_configs", {{"k_steps", sizes.accumulated}, {"avg", true}}}});
  }
  return strategy.dump(2) + "\n";
}

struct Framework {
  const char* name;
  const char* file;
  std::string (*write)(const Strategy&, const Sizes&);
};

constexpr std::array kFrameworks = {Framework{"deepspeed", "deepspeed_config.json", DeepSpeed},
                                    Framework{"megatron", "megatron_flags.txt", Megatron},
                                    Framework{"paddle", "paddle_strategy.json", Paddle}};

}  // namespace

std::map<std::string, std::string> FrameworkExports(const Strategy& strategy, int64_t batch_size) {
  const int64_t share = batch_size / strategy.dp;
  const int64_t micro_batch = strategy.micro_batch > 0 ? strategy.micro_batch : share;
  std::map<std::string, std::string> files;
  for (const Framework& framework : kFrameworks) {
    if (WhyNotIn(framework.name, strategy).empty())
      files[framework.file] =
          framework.write(strategy, {batch_size, micro_batch, share / micro_batch});
  }
  return files;
}

std::vector<std::string> FrameworkExportNames() {
  std::vector<std::string> names;
  names.reserve(kFrameworks.size());
  for (const Framework& framework : kFrameworks) names.emplace_back(framework.file);
  return names;
}

}  // namespace shakedown

#include "tuner/search/framework_exports.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

// The conditions are those of megatron-core 0.21 (training/arguments.py, transformer_config.py),
// Paddle 2.6.2 (distributed/fleet/model.py, hybrid_parallel_optimizer.py) and DeepSpeed's
// runtime/zero/config.py.

namespace shakedown {
namespace {

using Json = nlohmann::json;

ModelOutline Outline(ModelSpec spec) {
  spec.batch_size = 32;
  return ModelOutline(BuildModel(spec, Ops()));
}

ModelOutline Gpt2(int64_t layers, int64_t vocabulary = 8) {
  return Outline({"gpt2", layers, 64, 4, 16, vocabulary});
}

std::string Export(const char* file, const std::string& strategy, const ModelOutline& model) {
  return FrameworkExports(ParseStrategy(strategy), model)[file];
}

TEST(Exports, MegatronGetsEveryKey) {
  EXPECT_EQ(Export("megatron_flags.txt",
                   "dp=2,tp=4,pp=3,zero=1,micro_batch=2,recompute=full,precision=bf16", Gpt2(6)),
            "--tensor-model-parallel-size 4 --pipeline-model-parallel-size 3 --global-batch-size "
            "32 --micro-batch-size 2 --use-distributed-optimizer --recompute-granularity full "
            "--recompute-method uniform --recompute-num-layers 1 --bf16\n");
}

TEST(Exports, MegatronGetsTheLayersOfUnevenStages) {
  EXPECT_TRUE(Contains(Export("megatron_flags.txt", "pp=2", Gpt2(3)),
                       " --decoder-first-pipeline-num-layers 2\n"));
  // The output layer costs more than the three others together.
  EXPECT_TRUE(Contains(Export("megatron_flags.txt", "pp=2", Gpt2(3, 50257)),
                       " --pipeline-model-parallel-layout 'Ettt|L'\n"));
}

TEST(Exports, MegatronNeverGetsLayersThatItsStagesDoNotDivide) {
  int written = 0;
  for (int64_t layers = 1; layers <= 9; ++layers) {
    const ModelOutline model = Gpt2(layers, layers % 2 == 0 ? 8 : 900);
    for (int64_t stages = 2; stages <= 6; ++stages) {
      const std::string flags = Export("megatron_flags.txt", fmt::format("pp={}", stages), model);
      if (flags.empty()) continue;
      ++written;
      const Ints counts = model.LayersPerStage(stages);
      EXPECT_EQ(std::ssize(counts), stages);
      EXPECT_EQ(std::reduce(counts.begin(), counts.end()), layers);
      const bool says_where = flags.find("-layout") != std::string::npos ||
                              flags.find("-first-pipeline") != std::string::npos;
      EXPECT_TRUE(says_where || layers % stages == 0) << layers << " layers: " << flags;
    }
  }
  EXPECT_GT(written, 25);
}

TEST(Exports, DeepSpeedAndPaddleGetEveryKey) {
  EXPECT_EQ(Json::parse(Export("deepspeed_config.json",
                               "dp=4,zero=3,offload=all,micro_batch=2,precision=fp16", Gpt2(2))),
            Json::parse(R"({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 2,
              "gradient_accumulation_steps": 4, "bf16": {"enabled": false},
              "fp16": {"enabled": true}, "zero_optimization": {"stage": 3,
              "offload_optimizer": {"device": "cpu", "pin_memory": true},
              "offload_param": {"device": "cpu", "pin_memory": true}}})"));
  const Json paddle =
      Json::parse(Export("paddle_strategy.json", "dp=2,tp=4,pp=3,zero=1,micro_batch=2", Gpt2(6)));
  EXPECT_EQ(paddle["hybrid_configs"],
            Json({{"dp_degree", 1}, {"mp_degree", 4}, {"pp_degree", 3}, {"sharding_degree", 2}}));
  EXPECT_EQ(paddle["pipeline_configs"], Json({{"micro_batch_size", 2}, {"accumulate_steps", 8}}));
}

TEST(Exports, WhatWouldNotReproduceTheWinnerIsNotWrittenAndHasAReason) {
  ModelSpec grouped{"llama", 2, 48, 12, 16, 12};
  grouped.architecture = {.key_value_heads = 4, .inner_dimension = 102};
  const ModelOutline llama = Outline(grouped);
  const ModelOutline mlp = Outline({"mlp", 4, 16});
  const ModelOutline gpt2 = Gpt2(3, 37);
  struct Case {
    const char* file;
    const char* strategy;
    const ModelOutline* model;
    const char* reason;
  };
  for (const Case& one : std::vector<Case>{
           {"paddle_strategy.json", "dp=2,zero=3,recompute=full,precision=bf16", &gpt2, "ZeRO"},
           {"paddle_strategy.json", "dp=2,zero=2", &gpt2, "ZeRO"},
           {"paddle_strategy.json", "recompute=full", &gpt2, "recomputation"},
           {"paddle_strategy.json", "precision=bf16", &gpt2, "mixed precision"},
           {"paddle_strategy.json", "micro_batch=2", &gpt2, "gradient accumulation"},
           {"paddle_strategy.json", "offload=optimizer", &gpt2, "offload"},
           {"paddle_strategy.json", "pp=2", &gpt2, "unequal numbers of layers"},
           {"paddle_strategy.json", "tp=2", &gpt2, "tp 2 to divide the vocabulary of 37"},
           {"megatron_flags.txt", "recompute=2", &gpt2, "only recompute=full"},
           {"megatron_flags.txt", "dp=2,zero=2", &gpt2, "only ZeRO stage 1"},
           {"megatron_flags.txt", "offload=all", &gpt2, "offload"},
           {"megatron_flags.txt", "pp=7", &gpt2, "3 are too few for pp 7"},
           {"megatron_flags.txt", "tp=4,tp_mode=2d", &gpt2, "no 2D"},
           {"megatron_flags.txt", "tp=3", &llama, "the 4 key/value heads"},
           {"megatron_flags.txt", "tp=4", &llama, "feed-forward width of 102"},
           {"megatron_flags.txt", "pp=2", &mlp, "only transformer layers"},
           {"deepspeed_config.json", "recompute=full", &gpt2, "recomputation"},
           {"deepspeed_config.json", "tp=2", &gpt2, "written into the model"},
           {"deepspeed_config.json", "offload=optimizer", &gpt2, "only under ZeRO"},
           {"deepspeed_config.json", "dp=2,zero=2,offload=all", &gpt2, "stage 3"}}) {
    const Strategy strategy = ParseStrategy(one.strategy);
    const auto files = FrameworkExports(strategy, *one.model);
    const Strings missing = MissingExports(strategy, *one.model);
    EXPECT_FALSE(files.contains(one.file)) << one.strategy;
    EXPECT_EQ(files.size() + missing.size(), FrameworkExportNames().size());
    const auto sentence = std::ranges::find_if(
        missing, [&](const std::string& text) { return text.starts_with(one.file); });
    ASSERT_NE(sentence, missing.end()) << one.strategy;
    EXPECT_TRUE(Contains(*sentence, one.reason));
  }
}

}  // namespace
}  // namespace shakedown

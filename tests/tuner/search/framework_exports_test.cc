#include "tuner/search/framework_exports.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

// `tools/test --full exports` has the frameworks' own packages read the files.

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

ModelOutline Llama(const std::function<void(Architecture&)>& change = [](Architecture&) {}) {
  ModelSpec spec{"llama", 4, 64, 8, 24, 16};
  spec.architecture = {.key_value_heads = 4, .inner_dimension = 128, .tied_head = false};
  change(spec.architecture);
  return Outline(spec);
}

ModelOutline Mixture(int64_t width = 32) {
  return Llama([&](Architecture& a) {
    a.decoder.experts = {.experts = 4, .chosen = 2, .inner_dimension = width};
  });
}

std::string Export(const char* file, const std::string& strategy, const ModelOutline& model) {
  return FrameworkExports(ParseStrategy(strategy), model)[file];
}

void ExpectParts(const std::string& text, const Strings& parts) {
  for (const std::string& part : parts) EXPECT_TRUE(Contains(text, part));
}

TEST(Exports, MegatronGetsTheBasicKeys) {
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
      const Ints& counts = model.LayersPerStage(stages);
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
              "communication_data_type": "fp32", "data_types": {"grad_accum_dtype": "fp32"},
              "fp16": {"enabled": true}, "zero_optimization": {"stage": 3,
              "offload_optimizer": {"device": "cpu", "pin_memory": true},
              "offload_param": {"device": "cpu", "pin_memory": true}}})"));
  const Json paddle =
      Json::parse(Export("paddle_strategy.json", "dp=2,tp=4,pp=3,zero=1,micro_batch=2", Gpt2(6)));
  EXPECT_EQ(paddle["hybrid_configs"],
            Json({{"dp_degree", 1}, {"mp_degree", 4}, {"pp_degree", 3}, {"sharding_degree", 2}}));
  EXPECT_EQ(paddle["pipeline_configs"], Json({{"micro_batch_size", 2}, {"accumulate_steps", 8}}));
}

TEST(Exports, MegatronGetsTheLayoutsOfSequencesExpertsAndShards) {
  const auto flags = [](const char* strategy, const ModelOutline& model) {
    return Export("megatron_flags.txt", strategy, model);
  };
  ExpectParts(flags("dp=2,tp=2,sp=1,cp=2,cp_mode=ring,ep=4,recompute=selective", Mixture()),
              {" --sequence-parallel", " --context-parallel-size 2 --cp-comm-type p2p",
               " --expert-model-parallel-size 4 --expert-tensor-parallel-size 2",
               " --recompute-modules layernorm moe_act"});
  ExpectParts(
      flags("dp=8,zero=3,dp_shard=2,precision=bf16,reduce_dtype=bf16", Llama()),
      {" --data-parallel-sharding-strategy optim_grads_params ",
       " --num-distributed-optimizer-instances 4", " --megatron-fsdp-grad-comm-dtype bf16"});
  ExpectParts(flags("pp=3,vpp=2,micro_batch=4", Gpt2(6)),
              {" --num-virtual-stages-per-pipeline-rank 2",
               " --microbatch-group-size-per-virtual-pipeline-stage 4"});
}

TEST(Exports, DeepSpeedGetsAutoTpAndAutoEp) {
  const Json tensor = Json::parse(Export("deepspeed_config.json", "tp=2,precision=bf16", Llama()));
  EXPECT_EQ(tensor["tensor_parallel"]["autotp_size"], 2);
  EXPECT_EQ(tensor["zero_optimization"]["stage"], 1);
  EXPECT_FALSE(tensor.contains("train_batch_size"));
  EXPECT_EQ(Json::parse(Export("deepspeed_config.json", "dp=4,ep=2", Mixture()))["expert_parallel"],
            Json({{"enabled", true}, {"autoep_size", 2}}));
}

TEST(Exports, TorchtitanGetsItsDegreesStagesAndTokens) {
  ExpectParts(
      Export("torchtitan_config.py",
             "dp=4,zero=1,dp_shard=2,tp=2,pp=2,schedule=zero_bubble,micro_batch=2", Llama()),
      {"SEQ_LEN = 24\n", "replicate_degree=2,", "shard_degree=2,",
       "enable_sequence_parallel=False,", R"("InterleavedZeroBubble")", "num_pp_microbatches=4,",
       R"(["tok_embeddings", *layers(0, 2)],)", R"([*layers(2, 4), "norm", "lm_head"],)",
       "per_dp_rank = 2 * SEQ_LEN\n", "per_train_step = 32 * SEQ_LEN\n",
       "activation_remat = None\n"});
}

TEST(Exports, AccelerateGetsItsDegreesAndTheBatchInAComment) {
  ExpectParts(
      Export("accelerate_config.yaml",
             "dp=4,zero=3,dp_shard=2,cp=2,cp_mode=ring,micro_batch=2,recompute=full", Llama()),
      {"DataLoader(batch_size=2)", "gradient_accumulation_steps=4)", "num_processes: 8\n",
       "mixed_precision: 'no'\n", "reshard_after_forward: true\n", "checkpointing: true\n",
       "dp_replicate_size: 2\n", "dp_shard_size: 2\n", "cp_comm_strategy: alltoall\n"});
}

TEST(Exports, EachFrameworkRefusesWhatItLacksOrWouldAssert) {
  const ModelOutline llama = Llama();
  const ModelOutline tied = Llama([](Architecture& a) { a.tied_head = true; });
  const ModelOutline windowed = Llama([](Architecture& a) { a.decoder.window = 8; });
  const ModelOutline odd = Outline({"llama", 2, 64, 8, 24, 17});
  const ModelOutline mixture = Mixture(33);
  const ModelOutline gpt2 = Gpt2(4);
  struct Case {
    const char* framework;
    const char* strategy;
    const ModelOutline* model;
    const char* reason;
  };
  for (const Case& one : std::vector<Case>{
           {"megatron", "tp=2", &mixture, "only with sp=1"},
           {"megatron", "tp=2,sp=1", &mixture, "experts' width of 33"},
           {"megatron", "dp=2,ep=2,ep_capacity=2", &mixture, "drops the tokens"},
           {"megatron", "cp=8,cp_mode=ulysses", &llama, "2 x cp 8 to divide the sequence of 24"},
           {"megatron", "cp=2,tp=4,cp_mode=ulysses", &llama, "key/value head count of 4"},
           {"megatron", "cp=2,cp_mode=ring", &windowed, "sliding window"},
           {"megatron", "cp=2,tp=8,sp=1", &llama, "per-rank sequence of 12"},
           {"megatron", "pp=2,vpp=2", &llama, "no fewer micro-batches than pp 2"},
           {"megatron", "pp=2,vpp=4,micro_batch=1", &llama, "too few for pp 2 x vpp 4"},
           {"megatron", "pp=2,schedule=zero_bubble", &llama, "no zero-bubble"},
           {"megatron", "recompute=selective", &llama, "together with its matmuls"},
           {"megatron", "recompute=auto", &llama, "block by block"},
           {"megatron", "dp=2,zero=3,offload=optimizer", &llama, "zero=1"},
           {"torchtitan", "dp=2", &gpt2, "like Llama"},
           {"torchtitan", "precision=fp16", &llama, "no fp16"},
           {"torchtitan", "cp=2", &llama, "needs zero"},
           {"torchtitan", "cp=2,zero=3,cp_mode=ring", &llama, "no ring"},
           {"torchtitan", "tp=8", &llama, "key/value head count of 4"},
           {"torchtitan", "dp=2,ep=2", &mixture, "needs zero"},
           {"torchtitan", "tp=2,sp=1", &mixture, "mixture of experts over tp"},
           {"torchtitan", "pp=2,micro_batch=1", &tied, "tied embedding"},
           {"torchtitan", "pp=2", &llama, "no fewer micro-batches"},
           {"torchtitan", "pp=3,schedule=zero_bubble,micro_batch=1", &llama, "10 rounds"},
           {"torchtitan", "dp=2,pp=2,zero=3,micro_batch=1", &llama, "zero=1"},
           {"torchtitan", "offload=optimizer", &llama, "together"},
           {"deepspeed", "tp=2", &gpt2, "like Llama"},
           {"deepspeed", "tp=2,sp=1", &llama, "no sequence parallelism"},
           {"deepspeed", "cp=2,cp_mode=ulysses", &llama, "context parallelism"},
           {"deepspeed", "dp=4,zero=3,dp_shard=2", &llama, "no hybrid sharding"},
           {"deepspeed", "dp=2,precision=bf16", &llama, "only under ZeRO"},
           {"accelerate", "tp=2", &odd, "vocabulary of 17"},
           {"accelerate", "pp=2", &llama, "no pipeline"},
           {"accelerate", "dp=2,ep=2", &mixture, "no expert"},
           {"accelerate", "dp=2,tp=2", &llama, "not sharded"},
           {"accelerate", "dp=2,tp=2,zero=3", &llama, "both tp and FSDP"},
           {"accelerate", "dp=2,zero=1,micro_batch=1", &llama, "through DeepSpeed"},
           {"accelerate", "dp=2,zero=3,precision=bf16", &llama, "reduce_dtype=bf16"},
           {"accelerate", "dp=2,recompute=full", &llama, "except under FSDP"},
           {"accelerate", "cp=2,zero=3", &windowed, "sliding window"},
           {"paddle", "tp=2,sp=1", &llama, "sequence parallelism"},
           {"paddle", "cp=2", &llama, "context parallelism"},
           {"paddle", "dp=2,ep=2", &mixture, "expert parallelism"},
           {"paddle", "pp=2,vpp=2", &llama, "virtual stages"}}) {
    EXPECT_TRUE(
        Contains(WhyNotIn(one.framework, ParseStrategy(one.strategy), *one.model), one.reason))
        << one.framework << " " << one.strategy;
  }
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
           {"megatron_flags.txt", "dp=2,zero=2", &mlp, "only transformer layers"},
           {"megatron_flags.txt", "offload=all", &gpt2, "offload"},
           {"megatron_flags.txt", "pp=7", &gpt2, "3 are too few for pp 7"},
           {"megatron_flags.txt", "tp=4,tp_mode=2d", &gpt2, "no 2D"},
           {"megatron_flags.txt", "tp=3", &llama, "the 4 key/value heads"},
           {"megatron_flags.txt", "tp=4", &llama, "feed-forward width of 102"},
           {"megatron_flags.txt", "pp=2", &mlp, "only transformer layers"},
           {"deepspeed_config.json", "recompute=full", &gpt2, "recomputation"},
           {"deepspeed_config.json", "pp=2", &gpt2, "written into the model"},
           {"deepspeed_config.json", "dp=2,offload=optimizer", &gpt2, "only under ZeRO"},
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

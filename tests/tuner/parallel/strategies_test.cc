#include <algorithm>
#include <random>

#include "base/strings.h"
#include "graph/builder.h"
#include "tests/support/edit_program.h"
#include "tests/support/runner.h"
#include "tests/support/training_runs.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/export.h"
#include "tuner/parallel/mesh.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {
namespace {

constexpr const char* kRecipe =
    " --dropout 0.1 --clip_norm 0.5 --lr_warmup_steps 2 --lr_decay_steps 9 --batch_size 24 --seed "
    "3";

std::string ModelFlags(const std::string& name) {
  const bool plain = name == "mlp" || name == "ffn";
  return fmt::format(
      "--model {} --seq_len 5 {} {}", name,
      plain ? "--layers 5 --dimension 14" : "--layers 3 --dimension 36 --heads 6 --vocab_size 37",
      kRecipe);
}

const Strings& EachAlone() {
  static const Strings strategies = {"dp=2",
                                     "dp=3",
                                     "dp=3,zero=1",
                                     "dp=3,zero=2",
                                     "dp=4,zero=3",
                                     "dp=6,zero=3,dp_shard=3",
                                     "micro_batch=8",
                                     "offload=optimizer",
                                     "offload=all",
                                     "tp=2",
                                     "tp=3",
                                     "tp=4,tp_mode=2d",
                                     "tp=9,tp_mode=2d",
                                     "tp=8,tp_mode=2.5d,tp_depth=2",
                                     "tp=8,tp_mode=3d",
                                     "pp=2",
                                     "pp=4,micro_batch=4",
                                     "recompute=full",
                                     "recompute=2",
                                     "precision=bf16",
                                     "precision=fp16"};
  return strategies;
}

// Of up to 8 ranks, with a batch of 24 and 6 heads.
Strings SampleOfCombinations(unsigned seed, size_t count) {
  std::mt19937 random(seed);
  const auto pick = [&](const Strings& choices) { return choices[random() % choices.size()]; };
  Strings sample;
  while (sample.size() < count) {
    const std::string text = Join(
        {pick({"dp=1", "dp=2", "dp=2", "dp=3"}),
         pick({"", "tp=2", "tp=2", "tp=3", "tp=4,tp_mode=2d", "tp=8,tp_mode=3d",
               "tp=8,tp_mode=2.5d,tp_depth=2"}),
         pick({"", "pp=2", "pp=3"}), pick({"", "zero=1", "zero=2", "zero=3"}),
         pick({"", "", "offload=optimizer", "offload=all"}),
         pick({"", "micro_batch=4", "micro_batch=4"}), pick({"", "recompute=full", "recompute=2"}),
         pick({"", "", "", "precision=bf16", "precision=fp16"})},
        ",");
    if (ParseStrategy(text).ranks() <= 8) sample.push_back(text);
  }
  return sample;
}

class EveryModel : public TrainingTest, public testing::WithParamInterface<const char*> {
 protected:
  static unsigned Seed() { return GetParam()[0] + GetParam()[1]; }
};

TEST_P(EveryModel, EachStrategyAloneEqualsTheSerialRun) {
  ExpectSerialResults(ModelFlags(GetParam()), EachAlone());
}

TEST_P(EveryModel, CombinationsEqualTheSerialRun) {
  const bool full = std::getenv("SHAKEDOWN_SLOW_TESTS") != nullptr;
  ExpectSerialResults(ModelFlags(GetParam()), SampleOfCombinations(Seed(), full ? 60 : 6),
                      "--overlap on");
  ExpectSerialResults(ModelFlags(GetParam()), SampleOfCombinations(Seed() + 1000, full ? 60 : 6),
                      "--overlap late");
}

INSTANTIATE_TEST_SUITE_P(, EveryModel,
                         testing::Values("mlp", "ffn", "gpt2", "bert", "albert", "llama"),
                         [](const auto& model) { return model.param; });

using Strategies = TrainingTest;

TEST_F(Strategies, ASampleEqualsTheSerialRunOnEmulatedGpus) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const std::string sizes =
      " --layers 2 --dimension 16 --heads 2 --seq_len 5 --vocab_size 37 --dropout 0.1 --clip_norm "
      "0.5 --batch_size 8";
  ExpectSerialResults("--model gpt2" + sizes,
                      {"dp=2,tp=2,pp=2,micro_batch=1,zero=1",
                       "dp=2,zero=3,recompute=full,precision=bf16,offload=all", "tp=8,tp_mode=3d",
                       "dp=2,zero=2,micro_batch=2,precision=fp16,offload=optimizer"},
                      "--device cuda --attention_dropout portable");
  ExpectSerialResults("--model llama" + sizes, {"tp=4,tp_mode=2d", "pp=3,micro_batch=2"},
                      "--device cuda");
  ExpectSerialResults("--model bert" + sizes, {"tp=2,pp=2,micro_batch=4"},
                      "--device cuda --no_graph");
  ExpectSerialResults("--model ffn --dimension 14 --batch_size 8", {"tp=8,tp_mode=2.5d,tp_depth=2"},
                      "--device cuda");
  for (const char* call : {"ncclAllGather", "ncclReduceScatter", "ncclSend"})
    EXPECT_GT(Calls(call), 0) << call;
}

// As a Paddle user would write it: unfused attention, one product for queries, keys and values of
// each head, looked-up positions, and no backward pass.
std::string PlainTransformer() {
  std::string text = R"(feed %ids: i64[8,5]  feed %positions: i64[8,5]  feed %labels: i64[8,5,1]
      param %words: f32[37,24]  param %places: f32[5,24]  param %head: f32[24,37]
      lookup_table_v2(Ids=%ids, W=%words) -> (Out=%w)  lookup_table_v2(Ids=%positions, W=%places) -> (Out=%p)
      elementwise_add(X=%w, Y=%p) -> (Out=%x0)
      assign_value() {shape=[5,5], fp32_values=[0,-1e4,-1e4,-1e4,-1e4, 0,0,-1e4,-1e4,-1e4, 0,0,0,-1e4,-1e4, 0,0,0,0,-1e4, 0,0,0,0,0]} -> (Out=%mask)
)";
  for (int layer = 0; layer < 2; ++layer) {
    text += fmt::format(R"(
      param %qkv{0}: f32[24,72]  param %out{0}: f32[24,24]  param %up{0}: f32[24,50]  param %down{0}: f32[50,24]
      param %gain{0}: f32[24]  param %shift{0}: f32[24]  param %bias{0}: f32[50]
      layer_norm(X=%x{0}, Scale=%gain{0}, Bias=%shift{0}) {{begin_norm_axis=2}} -> (Y=%n{0})
      mul(X=%n{0}, Y=%qkv{0}) {{x_num_col_dims=2}} -> (Out=%a{0})
      reshape2(X=%a{0}) {{shape=[8,5,4,18]}} -> (Out=%b{0})
      transpose2(X=%b{0}) {{axis=[0,2,1,3]}} -> (Out=%c{0})
      split(X=%c{0}) {{axis=3, num=3}} -> (Out=[%q{0}, %k{0}, %v{0}])
      matmul(X=%q{0}, Y=%k{0}) {{transpose_Y=true, alpha=0.4}} -> (Out=%s{0})
      elementwise_add(X=%s{0}, Y=%mask) -> (Out=%m{0})  softmax(X=%m{0}) -> (Out=%t{0})
      dropout(X=%t{0}) {{dropout_prob=0.2}} -> (Out=%d{0})
      matmul_v2(X=%d{0}, Y=%v{0}) -> (Out=%e{0})
      transpose2(X=%e{0}) {{axis=[0,2,1,3]}} -> (Out=%f{0})
      reshape2(X=%f{0}) {{shape=[-1,5,24]}} -> (Out=%g{0})
      matmul_v2(X=%g{0}, Y=%out{0}) -> (Out=%h{0})  elementwise_add(X=%x{0}, Y=%h{0}) -> (Out=%r{0})
      matmul_v2(X=%r{0}, Y=%up{0}) -> (Out=%i{0})  elementwise_add(X=%i{0}, Y=%bias{0}) -> (Out=%j{0})
      tanh(X=%j{0}) -> (Out=%l{0})
      matmul_v2(X=%l{0}, Y=%down{0}) -> (Out=%o{0})  elementwise_add(X=%r{0}, Y=%o{0}) -> (Out=%x{1}))",
                        layer, layer + 1);
  }
  return text + R"(
      matmul_v2(X=%x2, Y=%head) -> (Out=%logits)
      softmax_with_cross_entropy(Logits=%logits, Label=%labels) -> (Loss=%each)  mean(X=%each) -> (Out=%cost))";
}

TEST_F(Strategies, ApplyToATransformerInPlainOps) {
  WriteFileAtomically(Path("main"), Serialize(Export(Parse(PlainTransformer()))));
  Pack("saved", "--main main --loss cost");
  ExpectSerialResults(
      "--model saved",
      {"dp=2", "dp=4,zero=1", "dp=2,zero=2,micro_batch=2", "dp=2,zero=3", "tp=2", "tp=4",
       "pp=2,micro_batch=2", "pp=3", "recompute=full", "precision=bf16", "tp=4,tp_mode=2d",
       "tp=8,tp_mode=3d", "dp=2,tp=2,pp=2,zero=3,micro_batch=2,recompute=full,precision=bf16"});
  const TrialResult trained = Replay("serial");
  EXPECT_TRUE(trained.synthetic_weights);
  EXPECT_EQ(trained.losses.front(), Replay("saved").losses.front());
  // Attention is split by heads, with nothing gathered but the vocabulary's sums.
  Pack("split", "--model saved --overwrite --strategy tp=2");
  EXPECT_EQ(Replay("split").collective_bytes.at("all_gather"), 8 * 5 * 4);
}

// It folds its heads into the batch, learns its rotary tables, and marks its dropout mask as Paddle
// does.
TEST_F(Strategies, ApplyToWrittenOutAttentionOnceItIsFused) {
  Program main = Parse(R"(feed %x: f32[8,6,8]  param %w: f32[8,8]  param %cos: f32[1,6,1,4]
      param %sin: f32[1,6,1,4]  matmul_v2(X=%x, Y=%w) -> (Out=%a)  reshape2(X=%a) {shape=[-1,6,2,4]} -> (Out=%b)
      split(X=%b) {axis=3, num=2} -> (Out=[%low, %high])  scale(X=%high) {scale=-1} -> (Out=%c)
      concat(X=[%c, %low]) {axis=3} -> (Out=%d)  elementwise_mul(X=%b, Y=%cos) -> (Out=%e)
      elementwise_mul(X=%d, Y=%sin) -> (Out=%f)  elementwise_add(X=%e, Y=%f) -> (Out=%g)
      transpose2(X=%g) {axis=[0,2,1,3]} -> (Out=%h)  reshape2(X=%h) {shape=[-1,6,4]} -> (Out=%q)
      matmul_v2(X=%q, Y=%q) {trans_y=true} -> (Out=%s)  softmax(X=%s) -> (Out=%p)
      dropout(X=%p) {dropout_implementation="upscale_in_train"} -> (Out=%kept, Mask=%mask)
      matmul_v2(X=%kept, Y=%q) -> (Out=%o)  square(X=%o) -> (Out=%squares)  mean(X=%squares) -> (Out=%cost)  output %cost)");
  main.values[main.Find("mask")].stop_gradient = true;
  WriteFileAtomically(Path("main"), Serialize(Export(main)));
  Pack("saved", "--main main --loss cost");
  ExpectSerialResults("--model saved", {"tp=2", "dp=2,recompute=full", "precision=bf16"});
  const std::string step = Run("shakedown inspect serial").out;
  for (const char* op : {"scaled_dot_product_attention_grad(", "rotary_embedding("})
    EXPECT_TRUE(Contains(step, op));
}

// With so many tokens for its width, a model has one matmul for Q, K and V.
TEST_F(Strategies, GiveTheUnfusedResultsWithPackedProjections) {
  for (const char* model : {"llama", "albert"}) {
    for (const char* strategy : {"dp=1", "precision=bf16", "micro_batch=4,precision=bf16", "tp=2",
                                 "dp=2,zero=3", "pp=2,micro_batch=4"}) {
      SCOPED_TRACE(fmt::format("{} {}", model, strategy));
      Pack(
          "trial",
          fmt::format("--model {} --layers 2 --dimension 16 --heads 2 --seq_len 25 --vocab_size 37 "
                      "--batch_size 8 --dropout 0.1 --overwrite --strategy {}",
                      model, strategy));
      const std::string step = Run("shakedown inspect trial --fused").out;
      EXPECT_TRUE(Contains(step, "packed_key_heads="));
      const TrialResult fused = Replay("trial --digest" + std::string(kFewSteps));
      const TrialResult plain = Replay("trial --digest --no_fusion" + std::string(kFewSteps));
      ASSERT_TRUE(Succeeded(fused));
      const double tolerance = Contains(strategy, "bf16") ? 3e-2 : 1e-4;
      EXPECT_TRUE(Close(fused.losses, plain.losses, tolerance / 10, 0));
      for (const auto& [name, digest] : plain.digest) {
        const auto& own = fused.digest.at(name).projections;
        EXPECT_TRUE(Close({own.begin(), own.end()},
                          {digest.projections.begin(), digest.projections.end()}, tolerance,
                          digest.norm + 1e-3))
            << name;
      }
    }
  }
}

TEST_F(Strategies, ReduceGradientsInHalfTheBytesOnRequest) {
  const std::string half = ",precision=bf16,reduce_dtype=bf16";
  ExpectSerialResults(ModelFlags("gpt2"), {"dp=2" + half, "dp=3,zero=1,micro_batch=4" + half,
                                           "dp=4,zero=3,dp_shard=2,micro_batch=3" + half,
                                           "dp=2,pp=2,micro_batch=4" + half});
  const auto bytes = [&](const std::string& strategy) {
    Pack("sized", fmt::format("{} --overwrite --strategy dp=2{}", kTinyGpt2, strategy));
    return static_cast<double>(
        Replay("sized" + std::string(kFewSteps)).collective_bytes.at("all_reduce"));
  };
  EXPECT_NEAR(bytes(half) / bytes(",precision=bf16"), 0.5, 0.01);
}

TEST_F(Strategies, ASavedTrialKeepsItsOwnOptimizerUnlessGivenAnother) {
  Pack("saved",
       ModelFlags("gpt2") + " --optimizer momentum --weight_decay 0.1 --learning_rate 0.3");
  ExpectSerialResults("--model saved",
                      {"dp=3,zero=2,micro_batch=2", "tp=2,pp=2", "tp=4,tp_mode=2d,precision=fp16"});
  const std::vector<double> losses = Replay("saved").losses;
  EXPECT_TRUE(Close(Replay("serial").losses, losses, 1e-6, 0));
  Pack("other", "--model saved --optimizer sgd --batch_size 24");
  EXPECT_FALSE(Close(Replay("other").losses, losses, 1e-3, 0));
  EXPECT_TRUE(Contains(Run("shakedown pack --out no --model saved --clip_norm 9").err,
                       "--clip_norm cannot change; add --optimizer"));
}

TEST_F(Strategies, ASavedTrialTakesAnotherBatchSize) {
  for (const char* model : {"gpt2", "bert", "llama", "ffn"}) {
    Pack("saved", ModelFlags(model) + " --overwrite");
    Pack("built", ModelFlags(model) + " --overwrite --batch_size 6");
    Pack("resized", "--model saved --overwrite --batch_size 6 --strategy dp=2");
    EXPECT_TRUE(Close(Replay("resized" + std::string(kFewSteps)).losses,
                      Replay("built" + std::string(kFewSteps)).losses, 2e-4, 0))
        << model;
  }
}

TEST_F(Strategies, APipelineReportsAllItsInputsAndShowsItsLosses) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy pp=2"));
  const Command::Ending ending = Run("shakedown replay trial --json");
  EXPECT_EQ(ParseResult(ending.out).synthetic_inputs, (Strings{"input_ids", "labels"}));
  EXPECT_TRUE(Contains(ending.err, "step 3: loss"));
}

TEST_F(Strategies, ARankAloneFetchesOnlyWhatItHoldsWhole) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy tp=2,pp=2"));
  EXPECT_TRUE(Failed(Replay("trial --only_rank 3 --fetch logits=a.npy"),
                     ErrorType::kInvalidArgument, "other ranks hold part of logits"));
  EXPECT_TRUE(Failed(Replay("trial --only_rank 0 --fetch loss=a.npy"), ErrorType::kInvalidArgument,
                     "the stage of rank 0 has no"));
}

class PlantedFaults : public TrainingTest {
 protected:
  // Changes the first op of the backward pass with this type, in every rank.
  void Plant(const std::string& type, const std::function<void(Op&)>& change) const {
    for (int rank = 0; rank < 2; ++rank) {
      EditProgram(Path("split") / ContextFileName(rank), [&](Program& program) {
        change(*std::ranges::find_if(program.ops, [&](const Op& op) {
          return op.def->name == type && op.role == Role::kBackward;
        }));
      });
    }
  }
};

TEST_F(PlantedFaults, FailTheComparisonWithTheSerialRun) {
  Pack("serial", ModelFlags("gpt2"));
  const Outcome serial = Train("serial");
  for (const bool half : {false, true}) {
    const std::string flags =
        ModelFlags("gpt2") + " --overwrite --strategy dp=2" + (half ? ",precision=bf16" : "");
    Pack("split", flags);
    EXPECT_TRUE(Matches("split", serial, half));
    // One bucket is not all-reduced.
    Plant("c_allreduce_sum", [](Op& op) {
      op.def = &Ops().Get("barrier");
      op.attributes.erase("once");
    });
    EXPECT_FALSE(Matches("split", serial, half));
    // The replicas' mean gradients are added and not averaged.
    Pack("split", flags);
    Plant("fill_constant", [](Op& op) { op.attributes.at("value") = 2.0; });
    EXPECT_FALSE(Matches("split", serial, half));
  }
}

TEST_F(Strategies, HybridShardingCombinesWithTheOtherKeys) {
  ExpectSerialResults(
      ModelFlags("gpt2"),
      {"dp=4,zero=1,dp_shard=2,micro_batch=2", "dp=4,zero=2,dp_shard=2,tp=2,offload=optimizer",
       "dp=4,zero=3,dp_shard=2,pp=2,micro_batch=3,recompute=full", "dp=2,zero=3,dp_shard=1"});
  EXPECT_ERROR(kInvalidArgument, "needs zero=1, 2 or 3", ParseStrategy("dp=4,dp_shard=2"));
  EXPECT_ERROR(kInvalidArgument, "dp 4 is not divisible by dp_shard 3",
               ParseStrategy("dp=4,zero=1,dp_shard=3"));
}

TEST_F(Strategies, AnOverflowThatLossScalingHandlesIsNoFailure) {
  for (const char* strategy : {"", "tp=2,pp=2", "dp=2,zero=2"}) {
    Pack("trial",
         fmt::format(
             "{} --overwrite --samples 4 --optimizer momentum --learning_rate 0.1 --loss_scale 1e9 "
             "--strategy precision=fp16,{}",
             kTinyGpt2, strategy));
    const TrialResult result = Replay("trial --check_numerics --fetch loss_scale=scale.npy");
    ASSERT_TRUE(Succeeded(result)) << strategy;
    EXPECT_EQ(result.losses[5], result.losses[0]);
    EXPECT_LT(result.losses.back(), 0.9 * result.losses[0]);
    EXPECT_LT(LoadNpy("scale.npy")[0], 1e6);
    EXPECT_EQ(result.loss_scale, LoadNpy("scale.npy")[0]);
    EXPECT_EQ(result.loss_scale, std::ldexp(1e9, -static_cast<int>(result.skipped_steps)));
  }
}

TEST_F(Strategies, TheLearningRateRisesAndFallsInLines) {
  // As transformers' linear schedule, but that the first step is not wasted at zero.
  Pack("trial", kTinyMlp + std::string(" --learning_rate 1 --optimizer sgd --samples 4 "
                                       "--lr_warmup_steps 2 --lr_decay_steps 6"));
  const std::vector<double> rates = {0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0};
  for (size_t step = 0; step < rates.size(); ++step) {
    Replay(fmt::format(
        "trial --profile_start_step 0 --profile_end_step {} --fetch scheduled_rate=rate.npy",
        step + 1));
    EXPECT_EQ(LoadNpy("rate.npy")[0], rates[step]) << step;
  }
}

TEST_F(Strategies, FetchedValuesAndWeightsAreUnsharded) {
  Pack("serial", ModelFlags("gpt2"));
  Pack("split", ModelFlags("gpt2") + " --strategy dp=2,tp=2,pp=2,micro_batch=3,zero=3");
  const Strings names = {"logits",
                         "input_ids",
                         "h.0.mlp.fc.out",
                         "h.0.mlp.proj.matmul",
                         "wte",
                         "h.2.mlp.fc.weight.moment1"};
  for (const std::string trial : {"serial", "split"}) {
    std::string flags = kFewSteps;
    for (const std::string& name : names)
      flags += fmt::format(" --fetch {0}={1}.{0}.npy", name, trial);
    ASSERT_TRUE(Succeeded(Replay(trial + flags)));
  }
  for (const std::string& name : names) {
    EXPECT_TRUE(
        Close(LoadNpy("split." + name + ".npy"), LoadNpy("serial." + name + ".npy"), 1e-3, 0.1))
        << name;
  }
  EXPECT_TRUE(
      Failed(Replay("split --fetch nothing=x.npy"), ErrorType::kNotFound, "no variable nothing"));
}

TEST_F(Strategies, ThatCannotApplyAreRefusedWithTheNumbers) {
  const std::map<std::string, std::string> reasons = {
      {"tp=4", "heads 6 is not divisible by tp 4"},
      {"tp=16,tp_mode=2d", "heads 6 is not divisible by 4, the side of the grid of tp 16"},
      {"dp=5", "batch size 24 is not divisible by dp 5"},
      {"dp=2,micro_batch=5", "a replica's batch of 12 is not divisible by micro_batch 5"},
      {"tp=8,tp_mode=3d,micro_batch=6", "shards a batch 4 ways, and a replica takes 6 sample(s)"},
      {"tp=6,tp_mode=2d", "a square of ranks, and tp 6 is not one"},
      {"pp=64", "64 pipeline stages are more than the"},
      {"pp=2,vpp=32", "64 pipeline stages are more than the"},
      {"cp=2", "sequence 5 is not divisible by cp 2"},
      {"cp=5", "sequence 5 is not divisible by 2 x cp 5"},
      {"cp=5,cp_mode=ulysses", "heads 6 is not divisible by cp 5 x tp 1"},
      {"tp=2,sp=1,micro_batch=3", "tp 2 to divide a rank's sequence of 5, or the 3 sample(s)"},
      {"sp=1", "it needs tp above 1"},
      {"dp=2,ep=2", "ep 2 shards the experts of a mixture, and the model has none"},
      {"dp=3,ep=2", "ep 2 regroups the dp 3 x cp 1 ranks"},
      {"pp=2,schedule=1f1b,vpp=2", "vpp 2 needs schedule=interleaved"},
      {"schedule=zero_bubble", "need pp above 1"}};
  for (const auto& [strategy, reason] : reasons) {
    const Command::Ending ending =
        Run("shakedown pack --out trial " + ModelFlags("gpt2") + " --strategy " + strategy);
    EXPECT_NE(ending.status, 0);
    EXPECT_TRUE(Contains(ending.err, reason));
    EXPECT_FALSE(fs::exists(Path("trial")));
  }
}

TEST(Strategy, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(ParseStrategy(""), Strategy());
  EXPECT_EQ(
      ToString(ParseStrategy(" TP = 8 , tp-mode=2.5D,tp_depth=2, precision=fp32,recompute=full,")),
      "dp=1,tp=8,tp_mode=2.5d,tp_depth=2,recompute=full");
  for (const int cube : {64, 125, 216, 512}) {
    const int64_t side = ParseStrategy(fmt::format("tp={},tp_mode=3d", cube)).side();
    EXPECT_EQ(side * side * side, cube);
  }
  EXPECT_ERROR(kInvalidArgument, "no strategy key 'pd'", ParseStrategy("pd=2"));
  EXPECT_ERROR(kInvalidArgument, "dp is given twice", ParseStrategy("dp=2,dp=4"));
  EXPECT_ERROR(kInvalidArgument, "past the limit", ParseStrategy("dp=4096,tp=4096"));
  for (const char* text : {"dp=0", "dp=two", "dp=2.5", "dp=99999999999999999999", "dp", "dp="}) {
    EXPECT_ERROR(kInvalidArgument, "dp", ParseStrategy(text));
  }
}

}  // namespace
}  // namespace shakedown

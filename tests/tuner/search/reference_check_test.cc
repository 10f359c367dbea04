#include <cstdlib>
#include <iostream>
#include <random>

#include "base/strings.h"
#include "graph/builder.h"
#include "tests/support/edit_program.h"
#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"
#include "tuner/search/ranking_text.h"

namespace shakedown {
namespace {

// What tune concludes, and on what grounds.
class Verdicts : public JsonCommandTest {
 protected:
  static constexpr const char* kPlain = " --space dp=2,zero=0,micro_batch=2,recompute=none";

  Json Search(const std::string& flags, int status = 0) const {
    fs::remove_all(Path("search"));
    return Ask(
        fmt::format("tune --out search --exhaustive --max_trials 99 {} {}", kFewSteps, flags),
        status);
  }

  std::string Log() const { return ReadFile(Path("search/tune.log")); }

  // A trial program that runs the saved trial "swapped" in place of those whose folder matches.
  std::string Swapping(const std::string& pattern) const {
    WriteFileAtomically(Path("wrapper"),
                        fmt::format(R"sh(#!/bin/sh
case $3 in */{}/*) set -- "$@" "--ctx_filename=swapped/profile_ctx.${{1#--rank=}}";; esac
exec '{}' "$@"
)sh",
                                    pattern, (BuildFolder() / "bin/shakedown-trial").string()));
    fs::permissions(Path("wrapper"), fs::perms::owner_exec, fs::perm_options::add);
    return " --trial_program ./wrapper";
  }

  static void ExpectAllOk(const Json& ranking) {
    EXPECT_FALSE(ranking["best"].is_null());
    for (const Json& row : ranking["candidates"]) {
      if (row.contains("trial")) {
        EXPECT_EQ(row["status"], "ok") << row;
      }
    }
  }

  void PackBatchNormModel() const {
    WriteFileAtomically(Path("main"), Serialize(Export(Parse(R"(
      feed %x: f32[8,4,8,8]  param %w: f32[16,4,1,1]  param %v: f32[4,16,1,1]
      param %scale: f32[16]  param %bias: f32[16]  state %mean: f32[16]  state %variance: f32[16]
      conv2d(Input=%x, Filter=%w) -> (Output=%a)
      batch_norm(X=%a, Scale=%scale, Bias=%bias, Mean=%mean, Variance=%variance)
        -> (Y=%b, MeanOut=%mean#1, VarianceOut=%variance#1, SavedMean=%m, SavedVariance=%s)
      tanh(X=%b) -> (Out=%c)
      conv2d(Input=%c, Filter=%v) -> (Output=%d)
      elementwise_sub(X=%d, Y=%x) -> (Out=%e)
      square(X=%e) -> (Out=%f)
      mean(X=%f) -> (Out=%loss)
      store %mean#1  store %variance#1)"))));
    Pack("saved", "--main main --loss loss");
  }
};

TEST_F(Verdicts, AFaultOnlyInTheFusedOrTheOverlappedPathIsFound) {
  for (const char* precision : {"fp32", "bf16"}) {
    const std::string flags =
        fmt::format("{} --model llama {} --precision {} --overlap late --trial_program {}",
                    kTinyGpt2, kPlain, precision, (BuildFolder() / "bin/faulty_trial").string());
    SetVariable("PLANTED_FAULT", "none");
    ExpectAllOk(Search(flags));
    for (const char* fault : {"fused", "overlapped"}) {
      SetVariable("PLANTED_FAULT", fault);
      const Json row = Search(flags, 1)["candidates"][0];
      EXPECT_EQ(row["status"], "wrong") << fault << row;
    }
    SetVariable("PLANTED_FAULT", "fused");
    ExpectAllOk(Search(flags + " --no_fusion"));
    SetVariable("PLANTED_FAULT", "overlapped");
    ExpectAllOk(Search(flags + " --overlap off"));
  }
}

TEST_F(Verdicts, AWrongUpdateIsFound) {
  for (const char* precision : {"fp32", "bf16"}) {
    for (const char* fault : {"--learning_rate 0", "--learning_rate 0.01", "--learning_rate 0.002",
                              "--clip_norm 0.01"}) {
      Pack("swapped", fmt::format("{} {} --overwrite --strategy dp=2,precision={}", kTinyGpt2,
                                  fault, precision));
      const Json row = Search(
          fmt::format("{} {} --precision {}", kTinyGpt2, kPlain, precision) + Swapping("dp2-*"),
          1)["candidates"][0];
      EXPECT_EQ(row["status"], "wrong") << fault << row;
      EXPECT_TRUE(Contains(row.value("reason", ""), "its update")) << fault;
    }
  }
}

// The faults that these layouts have had in other frameworks.
TEST_F(Verdicts, AFaultOfSequenceContextOrExpertParallelismIsFound) {
  const std::string model =
      "--model " + TestFile("data/transformers/mixtral").string() + " --seq_len 8 --batch_size 2";
  const auto expect_found = [&](const std::string& strategy,
                                const std::function<bool(Program&, Op&)>& plant) {
    const std::string flags = fmt::format(
        "{} --devices 2 --space {},zero=0,micro_batch=1,recompute=none", model, strategy);
    Pack("swapped", fmt::format("{} --overwrite --strategy {},micro_batch=1", model, strategy));
    ExpectAllOk(Search(flags + Swapping("*micro_batch1-*")));
    for (const int rank : {0, 1}) {
      EditProgram(Path("swapped") / ContextFileName(rank), [&](Program& program) {
        EXPECT_TRUE(std::ranges::any_of(program.ops, [&](Op& op) { return plant(program, op); }))
            << strategy;
      });
    }
    const Json row = Search(flags + Swapping("*micro_batch1-*"), 1)["candidates"][0];
    EXPECT_EQ(row["status"], "wrong") << row;
  };
  const auto scaled = [](Op& op, double factor) {
    op.def = &Ops().Get("scale");
    op.inputs.resize(op.def->inputs.size());
    op.outputs.resize(1);
    op.attributes = CompleteAttributes(*op.def, {{"scale", factor}});
    return true;
  };
  // A norm's gradient is not summed over the ranks.
  expect_found("tp=2,sp=1", [&](Program& program, Op& op) {
    return op.Is(Trait::kAllReduce) && op.inputs[0].size() == 1 &&
           program.values[op.outputs[0][0]].gradient_of.ends_with("layernorm.weight") &&
           scaled(op, 1);
  });
  // Each rank rotates by the positions of the first.
  expect_found("cp=2,cp_mode=ring,ep=1", [](Program& program, Op& /*op*/) {
    int tables = 0;
    for (Op& op : program.ops) {
      if (!op.Is(Trait::kLocalShard) ||
          program.type(op.inputs[0][0]) != TensorType{DType::kFloat32, {8, 2}})
        continue;
      op.attributes["ring_id"] = int64_t{-1};
      ++tables;
    }
    return tables > 0;
  });
  // An expert's gradient is multiplied by ep.
  expect_found("dp=2,ep=2", [&](Program& program, Op& op) {
    if (!OpView(program, op).Is(Trait::kExpertMatmul) || !OpView(program, op).Has("W@GRAD"))
      return false;
    const ValueId gradient =
        std::exchange(op.outputs[0][0], static_cast<ValueId>(program.values.size()));
    program.values.push_back({"unscaled", program.type(gradient)});
    Op scale{
        .inputs = {op.outputs[0]}, .outputs = {{gradient}}, .role = op.role, .stage = op.stage};
    scaled(scale, 2);
    program.ops.insert(program.ops.begin() + (&op - program.ops.data()) + 1, scale);
    return true;
  });
}

TEST_F(Verdicts, TheReferenceIsNeverTheCandidateItself) {
  const std::string model = "-m mlp -l 8 -d 128 -b 4 --devices 2 --memory_limit 1500000 ";
  const Json alone = Search(model + "--space tp=2,recompute=none,micro_batch=4");
  EXPECT_EQ(alone["best"]["status"], "unverified");
  EXPECT_FALSE(alone["best"].contains("checked_against"));
  EXPECT_TRUE(Contains(Log(), "\nUNVERIFIED: "));
  EXPECT_TRUE(Contains(ReadFile(Path("search/report.html")), "<p class=conclusion>UNVERIFIED"));

  const Json both = Search(model + "--space dp=1,recompute=none,micro_batch=4");
  ExpectAllOk(both);
  EXPECT_EQ(Row(both, "dp=1,tp=2,micro_batch=4")["checked_against"], "dp=1,pp=2,micro_batch=4");
  EXPECT_EQ(Row(both, "dp=1,pp=2,micro_batch=4")["checked_against"], "dp=1,tp=2,micro_batch=4");
}

TEST_F(Verdicts, OneRankWithMicroBatchesStandsInForTheSerialRun) {
  const std::string model = "-m ffn -l 4 -d 16 -s 256 -b 8";
  const int64_t limit = Ask("plan " + model + " --strategy micro_batch=1")["best"]["peak_bytes"];
  const Json ranking =
      Search(fmt::format("{} --space dp=2,zero=0,recompute=none,micro_batch=1 --memory_limit {}",
                         model, limit * 5 / 4));
  EXPECT_EQ(ranking["best"]["checked_against"], "dp=1,micro_batch=1");
}

TEST_F(Verdicts, AThirdLayoutClearsTheCandidateThatAFaultyOneAccuses) {
  const std::string model = "-m mlp -l 8 -d 128 -b 4";
  Pack("swapped", model + " --strategy dp=2,zero=3 --seed 1");
  const Json ranking = Search(
      model + " --devices 2 --memory_limit 1700000 --space zero=0:3,recompute=none,micro_batch=2" +
      Swapping("dp2-*"));
  EXPECT_EQ(Row(ranking, "dp=2,zero=3,micro_batch=2")["status"], "wrong");
  EXPECT_EQ(Row(ranking, "dp=1,tp=2,micro_batch=2")["status"], "ok");
  EXPECT_EQ(Row(ranking, "dp=1,pp=2,micro_batch=2")["status"], "ok");
}

TEST_F(Verdicts, CorrectCandidatesPassInBf16) {
  ExpectAllOk(
      Search("-m bert -l 2 -d 128 -s 32 --vocab_size 1024 --precision bf16 --seed 2 "
             "--space zero=0,recompute=none,micro_batch=1:4"));
}

// Its labels are balanced, so the two elements of the classifier's bias are mostly rounding.
TEST_F(Verdicts, ASmallGradientThatCancelsFailsNoCandidate) {
  for (const char* optimizer : {"momentum", "adamw"}) {
    ExpectAllOk(Search(fmt::format(
        "-m albert --seed 46 --precision fp16 -b 8 -l 3 -d 48 --heads 4 --vocab_size 301 -s 32 "
        "--dropout 0 --optimizer {}{}",
        optimizer, kPlain)));
  }
}

TEST_F(Verdicts, TheJsonSaysWhyAnExportIsMissing) {
  const Json ranking =
      Search("-m mlp -l 4 -d 16 -b 4 --space pp=2,recompute=none,micro_batch=2,zero=0");
  ASSERT_FALSE(ranking["notes"].empty());
  for (const Json& note : ranking["notes"]) EXPECT_TRUE(Contains(Log(), note.get<std::string>()));
  EXPECT_TRUE(Contains(ranking["notes"].dump(), "deepspeed"));
}

TEST_F(Verdicts, AStepWithoutGradientsVerifiesNothing) {
  SaveNpy("labels.npy", Tensor({DType::kInt64, {4, 9}}, std::vector<double>(36, -100)));
  const Json ranking = Search(fmt::format("{} --feed labels=labels.npy{}", kTinyGpt2, kPlain));
  EXPECT_EQ(ranking["best"]["status"], "unverified");
}

TEST_F(Verdicts, SlowResNet50PassesInBf16) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const fs::path saved = SharedPrograms() / "resnet50_train";
  Pack("resnet",
       fmt::format("--main {0}/trainer_0_main_program.desc --startup "
                   "{0}/trainer_0_startup_program.desc --loss mean_0.tmp_0 --batch_size 4",
                   saved.string()));
  // Data parallelism rounds as the reference does, and tensor parallelism does not.
  const Json ranking =
      Search("--model resnet --devices 2 --precision bf16 --space pp=1,zero=0,recompute=none");
  ExpectAllOk(ranking);
  EXPECT_TRUE(Contains(ranking["caveats"].dump(), "norms"));
}

TEST_F(Verdicts, Fp16IsComparedAtTheFirstStepThatDoesNotOverflow) {
  for (const char* scale : {"3e5", "1e7", "1e9"}) {
    ExpectAllOk(Search(fmt::format(
        "{} --precision fp16 --loss_scale {} --space zero=0,recompute=none,micro_batch=1",
        kTinyGpt2, scale)));
  }
  // This one overflows for longer than the reference, and that one for less long.
  for (const char* scale : {"1e9", "1"}) {
    Pack("swapped", fmt::format("{} --overwrite --loss_scale {} --strategy dp=2,precision=fp16",
                                kTinyGpt2, scale));
    const Json ranking =
        Search(fmt::format("{} {} --precision fp16 --loss_scale 1e7 --profile_end_step 30",
                           kTinyGpt2, kPlain) +
               Swapping("dp2-*"));
    ExpectAllOk(ranking);
  }
}

TEST_F(Verdicts, TheCaseThatOverflowsAtFirstHasAWinnerAndTheOneThatAlwaysDoesHasNone) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  fs::create_directory_symlink(SharedPrograms().parent_path() / "cases", Path("cases"));
  Pack("saved", fmt::format("--main {0}/main.pdmodel --params {0}/weights --batch_size 8 --feed "
                            "x={0}/x.npy --feed y={0}/y.npy",
                            "cases/fp16_early_overflow"));
  ExpectAllOk(Search("--model saved --precision fp16 --space recompute=none,zero=0:2"));

  const Json never = Search(
      fmt::format(
          "-m mlp -l 2 -d 16 -b 8 --precision fp16 --feed x={0}/x.npy --feed y={0}/y.npy {1}",
          "cases/fp16_always_overflows", kPlain),
      1);
  EXPECT_EQ(never["candidates"][0]["ErrorType"], "PreconditionNotMetError") << never;
}

TEST_F(Verdicts, BatchNormOverFewerSamplesCompetesOnlyIfAskedForOrAlone) {
  PackBatchNormModel();
  const std::string flags = "--model saved --space dp=2,zero=0,recompute=none";
  const Json usual = Search(flags);
  EXPECT_EQ(usual["best"]["strategy"], "dp=2");
  EXPECT_TRUE(usual["caveats"].empty());
  EXPECT_TRUE(Contains(Row(usual, "dp=2,micro_batch=2").value("reason", ""),
                       "statistics over 2 sample(s), not 4"));

  const int64_t bytes = usual["best"]["peak_bytes"];
  const Json tight = Search(fmt::format("{} --memory_limit {}", flags, bytes - 1));
  EXPECT_EQ(tight["best"]["strategy"], "dp=2,micro_batch=2");
  EXPECT_EQ(Row(tight, "dp=2,micro_batch=1")["status"], "pruned");
  EXPECT_TRUE(Contains(Log(), "The winner trains another model"));

  const Json asked = Search(flags + ",micro_batch=1");
  EXPECT_EQ(asked["best"]["status"], "ok");
  EXPECT_TRUE(Contains(asked["caveats"].at(0).get<std::string>(), "over 1 sample(s), not 4"));
}

TEST(Conclusions, ClaimNoGainOverATiedCandidate) {
  const auto ran = [](const Strategy& strategy, const std::vector<double>& seconds) {
    return Candidate{.strategy = strategy,
                     .runs = {TrialResult{.step_seconds = seconds, .batch_size = 8}}};
  };
  Ranking ranking{{ran({.tp = 2}, {1, 1.01, 1.02}), ran({.dp = 2}, {2, 2.01, 2.02})}};
  EXPECT_TRUE(Contains(Conclusion(ranking), "Gain over plain data parallelism: 1.99x"));
  ranking.tied = {"dp=2"};
  EXPECT_TRUE(Contains(Conclusion(ranking), "Gain over plain data parallelism: none"));
  ranking = {{ran({.tp = 2}, {1, 1.2, 1.4}), ran({.dp = 2}, {1.3, 1.6, 1.9})}};
  EXPECT_TRUE(Contains(Conclusion(ranking), "Gain over plain data parallelism: none"));
}

TEST_F(Verdicts, SlowNoCorrectCandidateOfAHundredSeededSearchesIsWrong) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr)
    GTEST_SKIP() << "SHAKEDOWN_SLOW_TESTS is not set";
  const Strings models = {"mlp", "ffn", "gpt2", "bert", "albert", "llama"};
  int checked = 0;
  for (int seed = 0; seed < 108; ++seed) {
    const std::string& model = models[seed % models.size()];
    std::mt19937 random(seed);
    const auto one_of = [&](const Strings& choices) { return choices[random() % choices.size()]; };
    std::string flags = fmt::format("-m {} --seed {} --precision {} -b 8", model, seed,
                                    seed / 6 % 2 == 0 ? "bf16" : "fp16");
    flags += " -l " + one_of({"2", "3"});
    flags += " -d " + one_of({"16", "48", "128"});
    flags += " --optimizer " + one_of({"adamw", "adamw", "momentum"});
    flags += one_of({"", " --clip_norm 0.5"});
    if (model != "mlp") flags += " --dropout " + one_of({"0", "0.1"});
    if (model != "mlp" && model != "ffn")
      flags += " --heads 4 --vocab_size 301 -s " + one_of({"8", "32"});
    flags += " --devices " + one_of({"2", "2", "4"});
    flags += " --space micro_batch=" + one_of({"1", "2"});
    flags += ",zero=0:" + one_of({"1", "2", "3"});
    flags += ",recompute=" + one_of({"none", "full"});
    SCOPED_TRACE(flags);
    const Json ranking = Search(flags);
    ExpectAllOk(ranking);
    for (const Json& row : ranking["candidates"])
      checked += row.contains("checked_against") ? 1 : 0;
  }
  std::cout << checked << " candidates were checked\n";
}

}  // namespace
}  // namespace shakedown

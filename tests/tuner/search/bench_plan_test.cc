
#include "base/strings.h"
#include "tests/support/allocations.h"
#include "tests/support/json_command.h"

namespace shakedown {
namespace {

using Bench = JsonCommandTest;
using Plan = JsonCommandTest;

TEST_F(Bench, RunsEveryLayoutThatTheDevicesAllow) {
  const Json ranking = Ask("bench -g 8 -m mlp -b 8 -s 16 -d 64 -l 3 -w 1 -p 3");
  for (const char* strategy : {"dp=8", "dp=1,tp=8", "dp=2,tp=4,tp_mode=2d",
                               "dp=1,tp=8,tp_mode=2.5d,tp_depth=2", "dp=1,tp=8,tp_mode=3d"}) {
    EXPECT_GT(Row(ranking, strategy)["phase_seconds"]["backward"], 0) << strategy;
  }
  EXPECT_EQ(ranking["trials_run"], 5);
}

TEST_F(Bench, SaysWhatEachImpossibleLayoutNeeds) {
  const Command::Ending ending =
      Run("shakedown bench --num_gpus 1 --bs 2 --seq_len 4 --hid_dim 8 --num_steps 3");
  EXPECT_EQ(ending.status, 0);
  for (const char* part : {"ffn: 1 layer(s), dimension 8", "Forward ms", "Optimizer ms  Comm. ms",
                           "Reserved", "needs 8, 27, 64"})
    EXPECT_TRUE(Contains(ending.out, part));
}

TEST_F(Bench, GoesOnPastARowThatFails) {
  const std::string model = "-m mlp -l 8 -d 128 -b 4 -p 3";
  const int64_t split = Ask("bench " + model + " --strategy pp=2")["best"]["peak_bytes"];
  const Json ranking = Ask(fmt::format(
      "bench {} --memory_limit {} --strategy dp=2 --strategy dp=3 --strategy pp=2", model, split));
  EXPECT_EQ(Row(ranking, "dp=2")["ErrorType"], "ResourceExhaustedError");
  EXPECT_EQ(Row(ranking, "dp=3")["status"], "invalid");
  EXPECT_EQ(ranking["best"]["strategy"], "dp=1,pp=2");
}

TEST_F(Bench, HasThePluginsAsPresets) {
  const Json ranking =
      Ask(fmt::format("bench {} -p 3 --preset torch_ddp --preset torch_ddp_fp16 --preset "
                      "low_level_zero --preset gemini --progress steps",
                      kTinyGpt2));
  for (const char* strategy : {"dp=2", "dp=2,precision=fp16", "dp=2,zero=1,precision=fp16",
                               "dp=2,zero=3,precision=fp16"}) {
    EXPECT_EQ(Row(ranking, strategy)["status"], "ok");
  }
  EXPECT_EQ(Split(ReadFile(Path("steps")), '\n').size(), 10 + 3 + 1U);
}

TEST_F(Bench, RefusesTwoFlagsForOneStep) {
  EXPECT_EQ(Run("shakedown bench -w 1 --profile_start_step 2").status, 2);
  EXPECT_EQ(Run("shakedown bench -p 1 --profile_end_step 20").status, 2);
}

TEST_F(Plan, GivesTheTrialsOwnPeakBytes) {
  std::string flags = kTinyGpt2 + std::string(" --batch_size 16 --dropout 0.1 --clip_norm 1");
  for (const char* strategy : {"dp=1", "dp=2,zero=3,precision=bf16", "tp=4,tp_mode=2d",
                               "pp=3,micro_batch=1,recompute=full",
                               "dp=2,tp=2,offload=optimizer,micro_batch=2,precision=fp16"}) {
    flags += std::string(" --strategy ") + strategy;
  }
  const Json planned = Ask("plan " + flags);
  const Json measured = Ask("bench -w 0 -p 1 " + flags);
  EXPECT_EQ(planned["trials_run"], 0);
  ASSERT_EQ(measured["trials_run"], 5);
  for (const Json& row : measured["candidates"])
    EXPECT_EQ(Row(planned, row["strategy"])["peak_bytes"], row["peak_bytes"]) << row;
}

TEST_F(Plan, GivesOneFigureInASearchAndAlone) {
  const std::string flags =
      "plan --model llama -l 8 -d 256 -s 256 --vocab_size 8192 -b 64 --hardware h100-80gb ";
  const Json search =
      Ask(flags + "--devices 2 --space dp=2,zero=1,micro_batch=1,recompute=none,offload=none");
  const Json alone = Ask(flags + "--strategy dp=2,zero=1,micro_batch=1 --precision bf16");
  EXPECT_EQ(alone["best"]["strategy"], "dp=2,zero=1,micro_batch=1,precision=bf16");
  EXPECT_EQ(search["best"], alone["best"]);
}

TEST_F(Plan, SlowEveryRowThatFitsLlama3HasTheSameBytesAlone) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  WriteFileAtomically(Path("config.json"), R"({"model_type": "llama", "intermediate_size": 14336,
      "num_key_value_heads": 8, "vocab_size": 128256})");
  const std::string plan = "plan --model config.json -s 8192 -b 128 --hardware h100-80gb ";
  const Json search = Ask(plan + "--devices 64");
  int fitting = 0;
  for (const Json& row : search["candidates"]) {
    if (row["status"] != "ok") continue;
    ++fitting;
    const Json alone = Ask(plan + "--strategy " + row["strategy"].get<std::string>());
    EXPECT_EQ(alone["best"]["peak_bytes"], row["peak_bytes"]) << row;
  }
  fmt::print("{} of {} candidates fit\n", fitting, search["candidates"].size());
  EXPECT_GT(fitting, 2);
}

TEST_F(Plan, PrintsItsPrecisionAndRefusesTwo) {
  const std::string plan = fmt::format("shakedown plan {} --hardware a100-80gb ", kTinyMlp);
  EXPECT_TRUE(Contains(Run(plan + "-g 1").out, "batch 4, in bf16, on 1 x"));
  EXPECT_TRUE(Contains(Run(plan + "-g 1 --target paddle").out, "in fp32, on"));
  EXPECT_TRUE(Contains(Run(plan + "--strategy dp=2").out, "in fp32, on"));
  EXPECT_TRUE(Contains(Run(plan + "--strategy dp=2 --precision=fp16").out, "in fp16, on"));
  EXPECT_TRUE(Contains(Run(plan + "--strategy dp=2 --strategy dp=2,precision=bf16").out,
                       "in fp32 and bf16, on"));
  for (const char* flags :
       {"--strategy precision=fp32 --precision bf16", "--strategy precision=fp16 --precision bf16",
        "--strategy precision=bf16 --precision fp32", "--strategy dp=2 --target megatron",
        "--threads 2", "--device cpu"}) {
    EXPECT_EQ(Run(plan + flags).status, 2) << flags;
  }
}

// A copy of the program has no CUDA module beside it.
TEST_F(Plan, SaysSoWhenItHasNoGpuKernels) {
  fs::create_directory(Path("bin"));
  fs::copy_file(BuildFolder() / "bin/shakedown", Path("bin/shakedown"));
  const Command::Ending ending =
      Run(fmt::format("{} plan {} --hardware h100-80gb --strategy dp=2 --json",
                      Path("bin/shakedown").string(), kTinyMlp));
  EXPECT_EQ(ending.status, 0);
  EXPECT_TRUE(Contains(ending.err, "this build has no CUDA module"));
  EXPECT_TRUE(Contains(Json::parse(ending.out)["best"]["reason"].get<std::string>(), "workspace"));
}

// A schedule of so many would take 3 GB.
TEST_F(Plan, RefusesTooManyMicroBatchesBeforeItAllocates) {
  for (const char* batch : {"100000000", "1000000"}) {
    const Json ranking = Ask(
        fmt::format("plan -m mlp -b {} --strategy micro_batch=1 --hardware h100-80gb", batch), 1);
    EXPECT_EQ(ranking["candidates"][0]["ErrorType"], "ResourceExhaustedError");
    EXPECT_TRUE(Contains(ranking["candidates"][0]["reason"].get<std::string>(),
                         "past the limit of 2000000 ops in a step"));
  }
  const std::string limited = fmt::format(
      "ulimit -v 3000000; exec '{}' plan -m mlp -b 100000000 --strategy micro_batch=1 --hardware "
      "h100-80gb",
      (BuildFolder() / "bin/shakedown").string());
  if (!CanCountAllocations()) GTEST_SKIP() << "a sanitizer cannot start under ulimit -v";
  const Command::Ending ending = Command(Path(""), {"/bin/sh", "-c", limited}).Wait();
  EXPECT_EQ(ending.status, 1);
  EXPECT_TRUE(Contains(ending.out, "past the limit of 2000000 ops in a step"));
}

// The sources are llm.c's scripts/run_gpt2_*.sh and torchtitan's reports on A100s.
TEST_F(Plan, IsNearPublishedTrainingRuns) {
  const auto llama = [&](int width, int layers, int heads, int key_heads, int inner,
                         int vocabulary) {
    std::string file = fmt::format("llama{}.json", width);
    WriteFileAtomically(Path(file), Json{{"model_type", "llama"},
                                         {"hidden_size", width},
                                         {"num_hidden_layers", layers},
                                         {"num_attention_heads", heads},
                                         {"num_key_value_heads", key_heads},
                                         {"intermediate_size", inner},
                                         {"vocab_size", vocabulary},
                                         {"max_position_embeddings", 8192}}
                                        .dump());
    return file;
  };
  struct Published {
    std::string model;
    const char* hardware;
    int devices;
    int tokens;
    int batch;
    const char* strategy;
    double tokens_per_second;
  };
  const std::string llama8 = llama(4096, 32, 32, 8, 14336, 128256);
  // llm.c pads GPT-2's vocabulary.
  const std::vector<Published> runs = {
      {"gpt2 -l 48 -d 1600 --vocab_size 50304", "h100", 8, 1024, 1024, "zero=1,micro_batch=16",
       46'800},
      {"gpt2 --vocab_size 50304", "a100", 8, 1024, 512, "zero=1", 218'000},
      {llama(5120, 40, 40, 40, 13824, 32000), "a100", 64, 4096, 128, "zero=3", 2'162},
      {llama8, "a100", 64, 8192, 64, "zero=3,recompute=full", 2'973}};
  for (const Published& run : runs) {
    const Json ranking =
        Ask(fmt::format("plan -m {} --hardware {}-80gb -s {} -b {} --clip_norm 1 --memory_limit "
                        "1TB --strategy dp={},precision=bf16,{}",
                        run.model, run.hardware, run.tokens, run.batch, run.devices, run.strategy));
    const double predicted =
        ranking["best"]["predicted_samples_per_second"].get<double>() * run.tokens / run.devices;
    // The rates are those of the fastest kernels, so the prediction errs on the fast side.
    EXPECT_NEAR(predicted / run.tokens_per_second, 1.15, 0.15)
        << run.model << " on " << run.hardware;
  }
}

TEST_F(Plan, AGpusSlowKernelsArePriced) {
  const auto speed = [&](const std::string& flags) {
    const Json ranking =
        Ask("plan -m gpt2 -l 4 -b 16 --hardware h100-80gb --strategy precision=bf16 " + flags);
    return ranking["best"]["predicted_samples_per_second"].get<double>();
  };
  const double aligned = speed("--vocab_size 50304");
  EXPECT_GT(speed("--vocab_size 50257"), 0.95 * aligned);
  EXPECT_GT(speed("--vocab_size 50304 --dropout 0.1"), 0.95 * aligned);
  // cuDNN does not take heads that are 12 wide.
  EXPECT_LT(speed("--vocab_size 50304 --heads 64"), 0.8 * aligned);
}

TEST_F(Plan, ChoosesAmongThousandsOfStrategies) {
  const Json ranking = Ask(
      "plan -m gpt2 -l 2 -d 4096 -s 512 -b 4096 -g 1024 --hardware a100-80gb --memory_limit 6GiB");
  EXPECT_GT(ranking["candidates"].size(), 1000U);
  EXPECT_LE(ranking["best"]["peak_bytes"], int64_t{6} << 30);
  EXPECT_EQ(Row(ranking, "dp=1024,precision=bf16")["status"], "pruned");
  EXPECT_TRUE(Contains(Row(ranking, "dp=1,tp=1024,precision=bf16")["reason"].get<std::string>(),
                       "heads 64 is not divisible by tp 1024"));
}

TEST_F(Plan, ReadsHardwareFromAFile) {
  const auto speed = [&](const std::string& hardware) {
    return Ask("plan -m gpt2 -l 2 -b 16 --strategy dp=16 --hardware " +
               hardware)["best"]["predicted_samples_per_second"]
        .get<double>();
  };
  WriteFileAtomically(
      Path("same.json"),
      "\xEF\xBB\xBF{\"like\": \"a100-80gb\",\r\n \"fp32_flops\": null, \"site\": 1}\r\n");
  WriteFileAtomically(Path("slow.json"),
                      R"({"like": "a100-80gb", "network_bytes_per_second": 1e7})");
  EXPECT_EQ(speed("same.json"), speed("a100-80gb"));
  EXPECT_LT(2 * speed("slow.json"), speed("a100-80gb"));
  EXPECT_GT(speed(TestFile("data/v2/search/hardware.json")), 0);
  WriteFileAtomically(Path("bad.json"), R"({"like": "a100-80gb", "fp32_flops": 0})");
  EXPECT_TRUE(Contains(
      Ask("plan -m mlp --hardware bad.json", 1)["error_message"].get<std::string>(), "fp32_flops"));
  EXPECT_TRUE(Contains(Run("shakedown plan -m mlp --strategy dp=2 --hardware same.json").err,
                       "the key site"));
  WriteFileAtomically(Path("bad.json"), R"({"like": "a100-80gb", "memory_bytes": "40GB"})");
  EXPECT_TRUE(Contains(Run("shakedown plan -m mlp --hardware bad.json").err,
                       "memory_bytes must be a plain number"));
  EXPECT_EQ(Ask("plan -m mlp --hardware h100", 1)["ErrorType"], "NotFoundError");
}

}  // namespace
}  // namespace shakedown

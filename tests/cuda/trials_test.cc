#include <set>

#include <csignal>

#include "tests/support/emulated_gpu.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"

namespace shakedown {
namespace {

class EmulatedTrials : public EmulatedGpuTest {
 protected:
  static constexpr const char* kSteps = " --profile_start_step 1 --profile_end_step 6";

  void ExpectCpuResults(const std::string& flags, const std::string& reference = "trial") const {
    const TrialResult cpu = Replay(reference + " --device cpu --digest" + kSteps);
    const TrialResult gpu = Replay("trial --device cuda --digest " + flags + kSteps);
    ASSERT_TRUE(Succeeded(gpu)) << flags;
    EXPECT_EQ(gpu.device, "cuda");
    EXPECT_TRUE(Close(gpu.losses, cpu.losses, 1e-5, 0)) << flags;
    for (const auto& [name, summary] : cpu.digest) {
      EXPECT_TRUE(Close({gpu.digest.at(name).norm}, {summary.norm}, 1e-4, 1e-3)) << name;
    }
  }

  TrialResult FailingWith(const std::string& failure) {
    SetVariable("EMULATOR_FAIL", failure);
    return Replay("trial --device cuda --timeout 20" + std::string(kSteps));
  }
};

constexpr const char* kRecipe =
    " --overwrite --dropout 0.2 --clip_norm 0.5 --lr_warmup_steps 4 --learning_rate 0.03";

TEST_F(EmulatedTrials, GiveTheCpusLossesHoweverTheyAreLaunched) {
  for (const std::string model : {kTinyMlp, kTinyGpt2}) {
    Pack("trial", model + kRecipe);
    for (const char* flags :
         {"", "--no_graph", "--single_stream", "--plain_kernels", "--check_numerics"}) {
      ExpectCpuResults(flags);
    }
  }
}

TEST_F(EmulatedTrials, EveryOptimizerGivesTheCpusLosses) {
  for (const char* optimizer : {"adam --weight_decay 0.1", "momentum", "sgd"}) {
    Pack("trial", fmt::format("{} --overwrite --layers 30 --optimizer {}", kTinyMlp, optimizer));
    ExpectCpuResults("");
  }
}

TEST_F(EmulatedTrials, DataParallelismOverNcclGivesTheSerialLosses) {
  for (const std::string model : {kTinyMlp, kTinyGpt2}) {
    Pack("serial", model + kRecipe);
    Pack("trial", model + kRecipe + " --strategy dp=2");
    for (const char* flags : {"", "--no_graph", "--single_stream"})
      ExpectCpuResults(flags, "serial");
  }
  EXPECT_GT(Calls("ncclAllReduce"), 0);
  EXPECT_EQ(Calls("ncclCommDestroy"), Calls("ncclCommInitRankConfig"));
  EXPECT_EQ(Calls("ncclCommAbort"), 0);
}

TEST_F(EmulatedTrials, EachProcessGroupHasAStreamOfItsOwn) {
  const auto streams_of_rank = [&](const std::string& strategy, int ranks) {
    Pack("trial", fmt::format("{} --overwrite --strategy {}", kTinyGpt2, strategy));
    ClearLog();
    EXPECT_TRUE(Succeeded(Replay("trial --device cuda" + std::string(kFewSteps))));
    return Calls("joinCapture") / ranks;
  };
  EXPECT_EQ(streams_of_rank("dp=2,tp=2", 4), streams_of_rank("dp=2", 2) + 1);
}

TEST_F(EmulatedTrials, WhatTheLibrariesRefuseRunsOnOurOwnKernels) {
  Pack("trial", kTinyGpt2);
  SetVariable("EMULATOR_REFUSE", "cublas,cudnn");
  ExpectCpuResults("");
  EXPECT_EQ(Calls("cublasLtMatmul"), 0);
}

TEST_F(EmulatedTrials, EveryFallbackIsInTheResultOnce) {
  const auto fallbacks = [&](const std::string& pack, const std::string& run = "") {
    Pack("trial", kTinyGpt2 + (" --overwrite " + pack));
    const TrialResult result =
        Replay("trial --device cuda --profile_start_step 0 --profile_end_step 1" + run);
    EXPECT_TRUE(Succeeded(result));
    std::string text;
    for (const Fallback& each : result.fallbacks) {
      text += fmt::format("{} {} {}: {}\n", each.expected ? "expected" : "refused", each.library,
                          each.op, each.reason);
    }
    return text;
  };
  const std::string bf16 = "--strategy precision=bf16";
  EXPECT_EQ(fallbacks(bf16), "");
  EXPECT_EQ(
      fallbacks(""),
      "expected cuDNN scaled_dot_product_attention: its attention takes only bf16 and fp16\n"
      "expected cuDNN scaled_dot_product_attention_grad: its attention takes only bf16 and fp16\n");
  EXPECT_EQ(fallbacks(bf16 + " --dropout 0.1"), "");
  EXPECT_TRUE(Contains(fallbacks(bf16 + " --dropout 0.1", " --attention_dropout portable"),
                       "another mask"));
  EXPECT_TRUE(Contains(fallbacks(bf16 + " --heads 4"), "a multiple of 8 and at most 256, not 4"));
  EXPECT_TRUE(Contains(fallbacks(bf16, " --plain_kernels"),
                       "expected cuBLASLt matmul_v2: --plain_kernels"));

  SetVariable("EMULATOR_REFUSE", "cublas,cudnn");
  const std::string refused = fallbacks(bf16 + ",dp=2");
  EXPECT_TRUE(Contains(refused, "refused cuDNN scaled_dot_product_attention_grad: it has no"));
  EXPECT_TRUE(Contains(
      refused, "refused cuBLASLt fused_matmul: it has no algorithm with a bias for bf16[2,9,16]"));
}

TEST_F(EmulatedTrials, CudnnsDropoutFollowsTheSeedAndTheStep) {
  WriteFileAtomically(Path("config.json"),
                      R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2,
      "n_positions": 9, "vocab_size": 37, "attn_pdrop": 0.5, "embd_pdrop": 0, "resid_pdrop": 0})");
  // The weights and the batch stay the same, so only the masks change the loss.
  Pack("trial", "--model config.json -b 4 --samples 4 --learning_rate 0 --strategy precision=bf16");
  const auto losses = [&](const std::string& flags) {
    return Replay("trial " + flags + kFewSteps).losses;
  };
  const std::vector<double> drawn = losses("--device cuda");
  ASSERT_EQ(drawn.size(), 4);
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 4);
  EXPECT_EQ(losses("--device cuda --first_step 2").front(), drawn[2]);
  const std::vector<double> without = losses("--device cuda --attention_dropout off");
  EXPECT_EQ(std::set(without.begin(), without.end()).size(), 1);
}

TEST_F(EmulatedTrials, ASearchTimesCudnnsDropoutAndChecksWithoutIt) {
  const Command::Ending ending =
      Run(fmt::format("shakedown tune {} --dropout 0.3 --device cuda --devices 2 --precision bf16 "
                      ""
                      "--max_trials 8 --out search{}",
                      kTinyGpt2, kFewSteps));
  ASSERT_EQ(ending.status, 0) << ending.out << ending.err;
  EXPECT_TRUE(Contains(ending.out, "checked without it"));
  EXPECT_FALSE(Contains(ending.out, "wrong"));
  EXPECT_FALSE(Contains(ending.out, "unverified"));
}

TEST_F(EmulatedTrials, EachLibraryKernelIsLaunchedOnceBeforeTheCapture) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy precision=bf16"));
  const std::string run = "trial --device cuda --no_fusion" + std::string(kFewSteps);
  ASSERT_TRUE(Succeeded(Replay(run)));
  ClearLog();
  ASSERT_TRUE(Succeeded(Replay(run)));
  const std::string log = ReadFile(Path("calls"));
  WriteFileAtomically(Path("calls"), log.substr(0, log.find("cudaStreamBeginCapture")));
  const auto choices_of = [&](const char* library) {
    return std::ranges::count_if(Snapshot(Path("cache")), [&](const auto& file) {
      return file.second.find(library) != std::string::npos;
    });
  };
  EXPECT_GT(choices_of("cuBLASLt"), 0);
  EXPECT_EQ(Calls("cublasLtMatmul"), choices_of("cuBLASLt"));
  EXPECT_EQ(Calls("cudnnBackendExecute"), 2);
}

// Each rank times the algorithms for itself, and they differ in how they split a sum.
TEST_F(EmulatedTrials, RanksWithAColdCacheTakeTheSameAlgorithms) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy dp=4"));
  const std::string run = "trial --device cuda --digest" + std::string(kFewSteps);
  const TrialResult cold = Replay(run);
  const TrialResult warm = Replay(run);
  ASSERT_TRUE(Succeeded(cold));
  EXPECT_EQ(cold.losses, warm.losses);
  for (const auto& [name, digest] : cold.digest) {
    EXPECT_EQ(digest.projections, warm.digest.at(name).projections) << name;
  }
}

TEST_F(EmulatedTrials, AStepIsOneGraphLaunchAndAlgorithmsAreTimedOnce) {
  Pack("trial", kTinyGpt2);
  const auto calls_in = [&](int steps) {
    ClearLog();
    EXPECT_TRUE(Succeeded(
        Replay(fmt::format("trial --profile_start_step 1 --profile_end_step {}", steps))));
    return std::array{Calls("cudaGraphLaunch"), Calls("cublasLtMatmul"), Calls("cudaMalloc"),
                      Calls("cudaLaunchKernel")};
  };
  const std::array first = calls_in(3);
  const std::array cached = calls_in(3);
  const std::array longer = calls_in(13);
  EXPECT_LT(cached[1], first[1]);
  // Beside the graph, one small kernel sets the step and one hands over the loss.
  EXPECT_EQ(longer, (std::array{cached[0] + 10, cached[1], cached[2], cached[3] + 20}));

  for (const auto& [file, text] : Snapshot(Path("cache"))) {
    if (!text.empty()) WriteFileAtomically(Path("cache") / file, text.substr(0, text.size() / 2));
  }
  EXPECT_GT(calls_in(3)[1], cached[1]);
}

TEST_F(EmulatedTrials, TheResultHasTheMemoryOutsideTheArena) {
  Pack("trial", kTinyMlp);
  const TrialResult result = Replay("trial --trace trace.json" + std::string(kSteps));
  EXPECT_EQ(result.device, "cuda");
  EXPECT_GT(result.memory.outside_arena, 0);
  EXPECT_TRUE(Contains(ReadFile(Path("trace.json")), "matmul_v2"));
}

TEST_F(EmulatedTrials, NcclsLogStaysOutOfTheJson) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  SetVariable("NCCL_DEBUG", "INFO");
  const Command::Ending ending = Run("shakedown replay trial --json" + std::string(kFewSteps));
  EXPECT_TRUE(Succeeded(ParseResult(ending.out)));
  EXPECT_TRUE(Contains(ending.err, "NCCL version"));
}

TEST_F(EmulatedTrials, AMissingGpuIsNamed) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  SetVariable("CUDA_VISIBLE_DEVICES", "3");
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kUnavailable,
                     "no CUDA device 1: this host shows 1 GPU(s) with CUDA_VISIBLE_DEVICES='3'"));
  SetVariable("CUDA_VISIBLE_DEVICES", "");
  EXPECT_TRUE(Failed(Replay("trial --device cuda"), ErrorType::kUnavailable, "cudaErrorNoDevice"));
  EXPECT_EQ(Replay("trial").device, "cpu");
}

TEST_F(EmulatedTrials, AMissingLibraryIsNamed) {
  Pack("trial", kTinyMlp);
  fs::create_directory(Path("broken"));
  WriteFileAtomically(Path("broken/libcudnn.so.9"), "");
  SetVariable("LD_LIBRARY_PATH", Path("broken").string() + ":" + std::getenv("LD_LIBRARY_PATH"));
  EXPECT_TRUE(Failed(Replay("trial --device cuda"), ErrorType::kUnavailable, "libcudnn.so.9"));
}

TEST_F(EmulatedTrials, EachLibrarysStatusHasAClass) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  const std::vector<std::tuple<std::string, ErrorType, std::string>> cases = {
      {"cudaMalloc=2@3", ErrorType::kResourceExhausted, "cudaErrorMemoryAllocation"},
      {"cudaHostAlloc=2", ErrorType::kResourceExhausted, "pinned"},
      {"cudaGraphInstantiate=2", ErrorType::kResourceExhausted, "graph"},
      {"cudaGraphLaunch=700@3", ErrorType::kFatal, "step 2"},
      {"cudaLaunchKernel=209", ErrorType::kUnavailable, "launching a kernel"},
      {"cublasLtCreate=3", ErrorType::kResourceExhausted, "CUBLAS_STATUS_ALLOC_FAILED"},
      {"cublasLtMatmul=13", ErrorType::kExternal, "op fused_matmul"},
      {"ncclCommInitRankConfig=2", ErrorType::kUnavailable, "joining a group"},
      {"ncclAllReduce=3@7", ErrorType::kExternal, "op c_allreduce_sum"}};
  for (const auto& [failure, type, text] : cases) {
    EXPECT_TRUE(Failed(FailingWith(failure), type, text)) << failure;
  }
}

TEST_F(EmulatedTrials, AModelTooBigForTheGpuIsRefused) {
  Pack("trial", "--model mlp --dimension 4096");
  SetVariable("EMULATOR_MEMORY", std::to_string(700 << 20));
  EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kResourceExhausted, "the device has room for"));
}

TEST_F(EmulatedTrials, ALabelOutOfRangeNamesItsStepOpAndVariable) {
  SaveNpy("labels.npy", Tensor({DType::kInt64, {6}}, {0, 1, 2, 1, 0, 3}));
  WriteFileAtomically(Path("main"),
                      Serialize(Export(Parse(R"(feed %x: f32[2,3]  feed %label: i64[2,1]
      softmax_with_cross_entropy(Logits=%x, Label=%label) -> (Loss=%each)  mean(X=%each) -> (Out=%loss))"))));
  Pack("trial", "--main main --loss loss --feed label=labels.npy");
  const TrialResult result = Replay("trial --device cuda");
  EXPECT_TRUE(Failed(result, ErrorType::kOutOfRange,
                     "(writes each): element 1 of label is 3, outside the range [0, 3)"));
  EXPECT_EQ(result.error_step, 2);
  EXPECT_EQ(result.losses.size(), 2U);
}

TEST_F(EmulatedTrials, ALostOrStalledPeerEndsEveryRank) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --learning_rate 0"));
  for (const int signal : {SIGKILL, SIGSTOP}) {
    fs::remove(Path("progress"));
    const auto start = [&](int rank) {
      return Words(fmt::format(
          "shakedown-trial --rank {0} --device_id {0} --ctx_filename "
          "trial/profile_ctx.{0} --progress progress --profile_end_step 10000000 --timeout 4",
          rank));
    };
    Command first(Path(""), start(0));
    Command second(Path(""), start(1));
    Await([&] { return fs::exists(Path("progress")) && fs::file_size(Path("progress")) > 500; });
    kill(AwaitChildOf(second.pid()), signal);
    EXPECT_EQ(first.Wait().status, 1);
    EXPECT_EQ(second.Wait().status, 1);
    const TrialResult result = ResultIn("trial");
    EXPECT_TRUE(Failed(result, signal == SIGKILL ? ErrorType::kFatal : ErrorType::kExecutionTimeout,
                       "in step"));
    EXPECT_EQ(result.error_rank, 1) << result.error_message;
  }
}

TEST_F(EmulatedTrials, SavedProgramsGiveTheirExpectedOutputs) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  fs::create_directory_symlink(SharedPrograms(), Path("programs"));
  for (const auto& [name, feed] : {std::pair("uci_housing", "x"), std::pair("mnist_conv", "img")}) {
    Pack("trial", fmt::format("--overwrite --main programs/{0}/__model__ --params programs/{0} "
                              "--feed {1}=programs/{0}/input.npy",
                              name, feed));
    EXPECT_TRUE(Succeeded(Replay(fmt::format("trial --device cuda --fetch {}=out.npy {}",
                                             FirstOutputOf("trial"), kFewSteps))));
    EXPECT_TRUE(
        Close(LoadNpy("out.npy"), LoadNpy(fmt::format("programs/{}/expected.npy", name)), 1e-4, 0));
  }
}

// A fresh ResNet amplifies rounding, so after its first loss it may differ by ten times what a
// change of one bit in the weights does.
TEST_F(EmulatedTrials, SlowResNet50GivesTheCpusLosses) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  fs::create_directory_symlink(SharedPrograms(), Path("programs"));
  Pack("trial",
       "--main programs/resnet50_train/trainer_0_main_program.desc --batch_size 2 --samples 2 "
       "--startup programs/resnet50_train/trainer_0_startup_program.desc --loss mean_0.tmp_0");
  const std::string steps = " --profile_start_step 1 --profile_end_step 2 --timeout 3000";
  const TrialResult cpu = Replay("trial --device cpu" + steps);
  const TrialResult perturbed = Replay("trial --device cpu --nudge_weights" + steps);
  const TrialResult gpu = Replay("trial --device cuda" + steps);
  ASSERT_TRUE(Succeeded(gpu));
  EXPECT_TRUE(Close({gpu.losses[0]}, {cpu.losses[0]}, 1e-4, 0));
  const double drift = std::abs(perturbed.losses.at(1) - cpu.losses[1]);
  fmt::print("losses {} and {}, drift {}\n", gpu.losses[1], cpu.losses[1], drift);
  EXPECT_LE(std::abs(gpu.losses[1] - cpu.losses[1]), std::max(1e-4, 10 * drift));
}

}  // namespace
}  // namespace shakedown

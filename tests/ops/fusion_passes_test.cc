#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "ops/backend.h"
#include "runtime/parallel.h"
#include "tests/support/json_command.h"
#include "tests/support/random_loops.h"
#include "tests/support/random_program.h"
#include "tuner/doctor/row_runs.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

// The ops that are not views, with a fused loop as its members in brackets.
std::string FusedOpsOf(const Program& program) {
  Strings names;
  for (const Op& op : program.ops) {
    if (op.def->view) continue;
    names.push_back(op.def->name != "fusion"
                        ? op.def->name
                        : "[" + Join(std::get<Strings>(op.attributes.at("members")), " ") + "]");
  }
  return Join(names, " ");
}

Tensors SeededFeeds(const Program& program) {
  Tensors feeds;
  for (const ValueId feed : program.feeds) feeds.push_back(RandomTensor(program.type(feed), feed));
  return feeds;
}

// Some gradients cancel to zero, so a number is compared with the numbers around 1 that it came
// from.
void ExpectNear(const Tensors& actual, const Tensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double> right = Numbers(expected[i]);
    const double squares = std::inner_product(right.begin(), right.end(), right.begin(), 0.0);
    const double typical = std::sqrt(squares / static_cast<double>(right.size()));
    EXPECT_TRUE(Close(Numbers(actual[i]), right, tolerance, typical + 0.5)) << "output " << i;
  }
}

void ExpectFusedLikeUnfused(unsigned seed, DType dtype, const Backend& backend) {
  const FedProgram plain = RandomLoops(seed, dtype).Build();
  const FedProgram fused{Fused(plain.program), plain.feeds};
  SCOPED_TRACE(
      fmt::format("seed {}: {}\n{}", seed, FusedOpsOf(fused.program), ToText(plain.program)));
  ExpectNear(RunPlanned(fused, backend), RunApart(plain, CpuBackend()),
             dtype == DType::kFloat32 ? 1e-4 : 8e-2);
}

TEST(FusedPrograms, EqualTheUnfusedOnAnyThreadsAndInstructionSet) {
  size_t before = 0;
  size_t after = 0;
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    const FedProgram plain = RandomLoops(seed).Build();
    const Program fused = Fused(plain.program);
    SCOPED_TRACE(FusedOpsOf(fused) + "\n" + ToText(plain.program));
    before += plain.program.ops.size();
    after += fused.ops.size();
    SetThreadCount(1);
    const Tensors expected = Runner(plain.program).Step(plain.feeds);
    const Tensors alone = Runner(fused).Step(plain.feeds);
    ExpectNear(alone, expected, 1e-4);
    SetThreadCount(3);
    EXPECT_EQ(Difference(Runner(fused).Step(plain.feeds), alone, 0), "");
    if (seed % 8 != 0) continue;
    ForEachInstructionSet([&](const std::string& name, const KernelRegistry& kernels) {
      SCOPED_TRACE(name);
      ExpectNear(Runner(fused, {.kernels = &kernels}).Step(plain.feeds), expected, 1e-4);
    });
  }
  EXPECT_LT(after, before * 2 / 3);
}

TEST(FusedPrograms, EqualTheUnfusedInHalfPrecision) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed)
    ExpectFusedLikeUnfused(seed, seed % 2 == 0 ? DType::kBFloat16 : DType::kFloat16, CpuBackend());
}

TEST(FusedPrograms, KeepTheMeaningOfStateAndConditionalBlocks) {
  const TensorType row{DType::kFloat32, {RandomProgram::kRow}};
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const Program program = RandomProgram(seed).Build();
    Runner expected(program);
    Runner actual(Fused(program));
    for (const char* name : {"p", "q", "r"}) {
      for (Runner* runner : {&expected, &actual}) runner->SetState(name, RandomTensor(row, *name));
    }
    for (int step = 0; step < 3; ++step) {
      const Tensors feeds = {RandomTensor(row, step)};
      EXPECT_EQ(Difference(actual.Step(feeds), expected.Step(feeds), 1e-4), "") << ToText(program);
    }
  }
}

constexpr const char* kResidualBlock =
    R"(feed %x: f32[4,32]  feed %h: bf16[4,8]  feed %w: bf16[8,32]  feed %b: bf16[32]  feed %gain: f32[32]
    matmul_v2(X=%h, Y=%w) -> (Out=%p)  elementwise_add(X=%p, Y=%b) -> (Out=%q)  dropout(X=%q) -> (Out=%d)
    cast(X=%d) {out_dtype=5} -> (Out=%branch)  elementwise_add(X=%x, Y=%branch) -> (Out=%sum)
    rms_norm(X=%sum, Scale=%gain) -> (Y=%n)  cast(X=%n) {out_dtype=22} -> (Out=%y)  output [%sum, %y])";

TEST(FusedPrograms, HaveOneLoopBetweenTwoMatmulsAndStoreOnlyWhatIsNeeded) {
  const Program fused = Fused(Parse(kResidualBlock));
  EXPECT_EQ(FusedOpsOf(fused), "fused_matmul [dropout cast elementwise_add rms_norm cast]");
  EXPECT_EQ(OpView(fused, fused.ops.back()).Count("Out"), 2);
  const Program watched = Fused(Parse(kResidualBlock), {.kept = {"p", "n"}});
  EXPECT_EQ(FusedOpsOf(watched),
            "matmul_v2 [elementwise_add dropout cast elementwise_add rms_norm cast]");
  EXPECT_EQ(OpView(watched, watched.ops.back()).Count("Out"), 3);
}

// A mean over counted labels, with the gradients of the input and the weight as outputs.
Program LossHeadOf(bool tied, const char* dtype) {
  Builder builder(
      Ops(),
      Parse(fmt::format(
          R"(feed %x: f32[3,7,16]  feed %w: f32[{0}]  feed %label: i64[3,7,1]  feed %count: f32[1]
      cast(X=%x) {{out_dtype={1}}} -> (Out=%hx)  cast(X=%w) {{out_dtype={1}}} -> (Out=%hw)
      matmul_v2(X=%hx, Y=%hw) {{trans_y={2}}} -> (Out=%half)  cast(X=%half) {{out_dtype=5}} -> (Out=%logits)
      softmax_with_cross_entropy(Logits=%logits, Label=%label) {{ignore_index=3}} -> (Loss=%each)
      elementwise_div(X=%each, Y=%count) -> (Out=%share)  reduce_sum(X=%share) {{reduce_all=true}} -> (Out=%loss)  output %loss)",
          tied ? "37,16" : "16,37", dtype, tied)));
  const Values feeds = builder.program().feeds;
  for (const ValueId gradient : AppendBackward(builder, builder.program().outputs[0],
                                               {feeds[0], feeds[1]}, kNoValue, Role::kBackward))
    builder.Output(gradient);
  return std::move(builder).Finish();
}

void ExpectChunkedHeads(const Backend& backend) {
  for (const bool tied : {false, true}) {
    for (const auto& [dtype, tolerance] : {std::pair("5", 1e-5), {"22", 3e-2}}) {
      FedProgram plain{LossHeadOf(tied, dtype)};
      plain.feeds = SeededFeeds(plain.program);
      plain.feeds[2] = RandomTensor(plain.feeds[2].type, 0, 0, 37);
      plain.feeds[2].As<int64_t>()[9] = 3;
      const FedProgram fused{Fused(plain.program, {.most_logit_bytes = 1200}), plain.feeds};
      const Strings ops = Split(FusedOpsOf(fused.program), ' ');
      EXPECT_EQ(std::ranges::count(ops, "cross_entropy_with_gradient"), 3) << Join(ops);
      EXPECT_EQ(std::ranges::count(ops, "softmax_with_cross_entropy"), 0);
      EXPECT_EQ(Difference(RunPlanned(fused, backend), RunApart(plain, CpuBackend()), tolerance),
                "")
          << tied << dtype;
    }
  }
}

TEST(FusedPrograms, TakeTheLossHeadInChunks) {
  ExpectChunkedHeads(CpuBackend());
  EXPECT_TRUE(Contains(FusedOpsOf(Fused(LossHeadOf(true, "5"), {.kept = {"logits"}})),
                       "softmax_with_cross_entropy_grad"));
}

// Each row of the op table that Paddle has no op for, written out in ops that it has.
// The inverse is the transpose of x * cos + rotate_half(x) * sin.
std::string WrittenOutRotation(const OpView& op) {
  const bool inverse = op.Bool("inverse");
  const int64_t turned = op.Dims("X")[2] - op.Int("fixed_heads");
  std::string text = fmt::format(
      R"(tile(X=%Cos) {{repeat_times=[1,{0}]}} -> (Out=%d)  unsqueeze2(X=%d) {{axes=[1]}} -> (Out=%cos)
      tile(X=%Sin) {{repeat_times=[1,{0}]}} -> (Out=%e)  unsqueeze2(X=%e) {{axes=[1]}} -> (Out=%sin)
      slice(Input=%X) {{axes=[2], starts=[0], ends=[{1}]}} -> (Out=%x)
      elementwise_mul(X=%x, Y=%cos) -> (Out=%straight)  elementwise_mul(X=%x, Y=%sin) -> (Out=%early)
      split(X=%{2}) {{axis=3, num=2}} -> (Out=[%a, %b])  scale(X=%b) {{scale=-1}} -> (Out=%c)
      concat(X=[%c, %a]) {{axis=3}} -> (Out=%half)  elementwise_mul(X=%half, Y=%sin) -> (Out=%late)
      elementwise_{3}(X=%straight, Y=%{4}) -> (Out=%turned) )",
      op.Dims("X")[3] / op.Dims("Cos")[1], turned, inverse ? "early" : "x", inverse ? "sub" : "add",
      inverse ? "half" : "late");
  if (op.Int("fixed_heads") == 0) return text + "output %turned";
  return text + fmt::format(R"(slice(Input=%X) {{axes=[2], starts=[{}], ends=[99]}} -> (Out=%rest)
      concat(X=[%turned, %rest]) {{axis=2}} -> (Out=%out)  output %out)",
                            turned);
}

std::string WrittenOut(const OpView& op) {
  const std::string& name = op.def().name;
  if (name == "rms_norm") {
    return fmt::format(
        R"(square(X=%X) -> (Out=%a)  reduce_mean(X=%a) {{dim=[-1], keep_dim=true}} -> (Out=%b)
        scale(X=%b) {{bias={}}} -> (Out=%c)  rsqrt(X=%c) -> (Out=%d)  elementwise_mul(X=%X, Y=%d) -> (Out=%e)
        elementwise_mul(X=%e, Y=%Scale) -> (Out=%out)  output %out)",
        op.Real("epsilon"));
  }
  if (name == "gated_activation") {
    const std::string& gate = op.String("activation");
    return fmt::format("{} -> (Out=%a)  elementwise_mul(X=%a, Y=%Y) -> (Out=%out)  output %out",
                       gate == "silu"
                           ? "silu(X=%X)"
                           : fmt::format("gelu(X=%X) {{approximate={}}}", gate == "gelu_tanh"));
  }
  if (name == "rotary_embedding") return WrittenOutRotation(op);
  if (name == "fused_matmul") {
    return fmt::format(
        "matmul_v2(X=%X, Y=%Y) {{trans_x={}, trans_y={}}} -> (Out=%a)  elementwise_add(X=%a, "
        "Y=%{}) -> (Out=%out)  output %out",
        op.Bool("trans_x"), op.Bool("trans_y"), op.Has("Bias") ? "Bias" : "Addend");
  }
  const int64_t classes = op.Int("classes");
  const std::string rows = fmt::format("{{axes=[0], starts=[{}], ends=[{}]}}", op.Int("first_row"),
                                       op.Int("first_row") + op.Size("Loss"));
  return fmt::format(R"(slice(Input=%Logits) {{axes=[1], starts=[0], ends=[{0}]}} -> (Out=%a)
      slice(Input=%Label) {1} -> (Out=%b)  slice(Input=%Loss@GRAD) {1} -> (Out=%c)
      softmax_with_cross_entropy(Logits=%a, Label=%b) {{ignore_index={2}}} -> (Loss=%d, Softmax=%e)
      softmax_with_cross_entropy_grad(Softmax=%e, Label=%b, Loss@GRAD=%c) {{ignore_index={2}}} -> (Logits@GRAD=%f)
      pad(X=%f) {{paddings=[0,0,0,{3}]}} -> (Out=%out)  output [%d, %out])",
                     classes, rows, op.Int("ignore_index"), op.Dims("Logits")[1] - classes);
}

TEST(FusedOps, EqualTheirWrittenOutForms) {
  int rows = 0;
  for (const OpRow& row : OpTable()) {
    if (row.values_suite != "FusedOps") continue;
    ++rows;
    const Program program = row.Build(Ops());
    const OpView op(program, program.ops.back());
    std::string text;
    for (const Slot& slot : op.def().inputs) {
      if (op.Has(slot.name))
        text += fmt::format("feed %{}: {}\n", slot.name, ToString(op.Type(slot.name)));
    }
    const Tensors expected = Runner(Parse(text + WrittenOut(op))).Step(row.Inputs());
    for (const Program& each : {program, Fused(program)}) {
      const Tensors actual = Runner(each).Step(row.Inputs());
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(Close(Numbers(actual[i]), Numbers(expected[i]), 2e-5)) << row.text;
    }
  }
  EXPECT_GT(rows, 0);
}

TEST(MultiTensorOps, EqualOneOpForEachTensor) {
  const std::string feeds =
      "feed %a: f32[4,3]  feed %b: f32[4,5]  feed %c: f32[8]  feed %d: f32[3] ";
  const std::string outputs = " output [%ab, %cd, %p, %q, %r, %s, %t]";
  const Program together = Parse(feeds + R"(
      multi_concat(X=[%a, %b, %c, %d]) {axes=[1,0], counts=[2,2]} -> (Out=[%ab, %cd])
      multi_split(X=[%ab, %cd]) {axes=[-1,0], counts=[3,2], sections=[1,5,2,4,7]}
          -> (Out=[%p, %q, %r, %s, %t]))" +
                                 outputs);
  const Program apart = Parse(feeds + R"(
      concat(X=[%a, %b]) {axis=1} -> (Out=%ab)  concat(X=[%c, %d]) -> (Out=%cd)
      split(X=%ab) {axis=1, sections=[1,5,2]} -> (Out=[%p, %q, %r])
      split(X=%cd) {sections=[4,7]} -> (Out=[%s, %t]))" +
                              outputs);
  const Tensors inputs = SeededFeeds(apart);
  EXPECT_EQ(Difference(Runner(together).Step(inputs), Runner(apart).Step(inputs), 0), "");
}

using FusedSteps = JsonCommandTest;

TEST_F(FusedSteps, EqualTheUnfusedOnTheEmulatedGpu) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const Backend gpu = CudaBackend({});
  constexpr std::array kTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat32,
                                 DType::kFloat16};
  const unsigned seeds = std::getenv("SHAKEDOWN_SLOW_TESTS") != nullptr ? 400 : 24;
  for (unsigned seed = 0; seed < seeds && !HasFailure(); ++seed)
    ExpectFusedLikeUnfused(seed, kTypes.at(seed % 4), gpu);
  ExpectChunkedHeads(gpu);
}

TEST_F(FusedSteps, GiveTheLossesAndFetchedValuesOfTheUnfused) {
  for (const char* precision : {"fp32", "bf16"}) {
    Pack("trial", fmt::format("{} --dropout 0.1 --overwrite --strategy micro_batch=2,precision={}",
                              kTinyGpt2, precision));
    const auto run = [&](const std::string& flags) {
      const TrialResult result =
          Replay("trial --fetch h.1.ln_2.out=normed.npy" + flags + kFewSteps);
      EXPECT_TRUE(Succeeded(result));
      return std::pair(result.losses, LoadNpy("normed.npy"));
    };
    const auto [losses, normed] = run("");
    for (const char* unfused : {" --no_fusion", " --check_numerics"}) {
      const auto [expected_losses, expected] = run(unfused);
      EXPECT_TRUE(Close(losses, expected_losses, *precision == 'f' ? 1e-5 : 2e-3));
      EXPECT_TRUE(Close(normed, expected, *precision == 'f' ? 1e-4 : 0.1));
    }
  }
}

TEST_F(FusedSteps, KeepHalfWeightsUnlessTheStrategySavesMemory) {
  const auto state_bytes = [&](const std::string& strategy, const char* flags) {
    Pack("trial", fmt::format("{} --overwrite --strategy precision=bf16{}", kTinyGpt2, strategy));
    return Replay(fmt::format("trial {}{}", flags, kFewSteps)).memory.other_state;
  };
  EXPECT_GT(state_bytes("", ""), state_bytes("", "--no_fusion"));
  for (const char* strategy : {",recompute=full", ",offload=optimizer"})
    EXPECT_EQ(state_bytes(strategy, ""), state_bytes(strategy, "--no_fusion")) << strategy;
}

TEST_F(FusedSteps, LaunchWhatThePlanCounts) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  // The plan counts a GELU as an epilogue, which the timing may decide against, so these have none.
  for (const std::string model :
       {"--model llama --layers 3 --dimension 32 --heads 2 --seq_len 8 --vocab_size 37 -b 24 "
        "--strategy precision=bf16",
        "--model bert --layers 2 --dimension 16 --heads 2 --seq_len 5 --vocab_size 37 -b 4 "
        "--clip_norm 1 --strategy micro_batch=1,precision=bf16"}) {
    Pack("trial", model + " --overwrite");
    ClearLog();
    ASSERT_TRUE(Succeeded(Replay("trial --device cuda" + std::string(kFewSteps))));
    const std::string log = ReadFile(Path("calls"));
    const size_t begin = log.find("cudaStreamBeginCapture");
    const Strings calls = Split(log.substr(begin, log.rfind("cudaStreamEndCapture") - begin), '\n');
    const auto launches = std::ranges::count_if(calls, [](const std::string& call) {
      constexpr std::array kLaunches = {"cudaLaunchKernel", "cublasLtMatmul ",
                                        "cudnnBackendExecute", "cudaMemset", "cudaMemcpy"};
      return call.find("WriteLap") == std::string::npos &&
             std::ranges::any_of(kLaunches,
                                 [&](const char* name) { return (call + " ").starts_with(name); });
    });
    EXPECT_NEAR(
        Ask("plan --hardware h100-80gb " + model)["candidates"][0]["launches"].get<double>(),
        launches, 0.005 * launches)
        << model;
  }
}

TEST_F(FusedSteps, StayWithinTheirBudgetsOnAnH100) {
  if (!fs::exists(BuildFolder() / "lib/libshakedown_cuda.so"))
    GTEST_SKIP() << "this build has no CUDA module";
  const auto plan = [&](const std::string& flags) {
    return Ask("plan --hardware h100-80gb " + flags)["candidates"][0];
  };
  for (const char* dropout : {"0", "0.1"}) {
    const Json gpt2 =
        plan(fmt::format("--model gpt2 -b 16 --dropout {} --strategy precision=bf16", dropout));
    EXPECT_LE(gpt2["launches"], 350);
    EXPECT_LE(gpt2["memory_bound_bytes"], 24e9);
    EXPECT_LE(gpt2["peak_bytes"], int64_t{9} << 30);
  }
  fs::create_directory(Path("llama3"));
  WriteFileAtomically(Path("llama3/config.json"),
                      R"({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336,
      "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192})");
  const Json llama =
      plan("--model llama3 --seq_len 8192 -b 8 --strategy dp=8,zero=3,precision=bf16");
  EXPECT_LE(llama["memory_bound_bytes"], 200e9);
  EXPECT_LE(llama["peak_bytes"], int64_t{62} << 30);
}

}  // namespace
}  // namespace shakedown

#include <algorithm>
#include <cstdlib>
#include <random>
#include <set>

#include "ops/backend.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/plan_checker.h"
#include "tests/support/runner.h"
#include "tuner/import/load_context.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/unroll.h"
#include "tuner/search/planner.h"
#include "tuner/trial/fused_step.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

class MemoryFigure : public EmulatedGpuTest {
 protected:
  void SetUp() override {}
  void UseEmulatedGpus() { EmulatedGpuTest::SetUp(); }

  // Each stage's whole step, planned as a trial plans it and proved by the independent checker.
  static std::vector<MemoryBreakdown> TrialMemory(const ModelPacker& packer,
                                                  const Strategy& strategy,
                                                  const KernelRegistry& kernels = Kernels()) {
    const TrialDraft draft = packer.Draft(strategy, packer.Divide(strategy));
    std::vector<MemoryBreakdown> stages;
    for (int rank = 0; rank < strategy.ranks();
         rank += static_cast<int>(strategy.ranks() / strategy.pp)) {
      const TrialContext context = draft.ContextOf(rank);
      LoadedTrial trial = LoadPrograms(*OpenPrograms(context), context, packer.ops());
      const ExecutionPlan plan = PlanExecution(
          std::move(trial.startup),
          FusedProgram(trial.stored_main, packer.ops()).Step(context.schedule), kernels);
      EXPECT_EQ(FaultInPlan(plan), "");
      stages.push_back(plan.memory);
    }
    return stages;
  }

  static void ExpectThePlannersFigure(const ModelPacker& packer, const Strategy& strategy,
                                      const Hardware& hardware, const KernelRegistry& kernels) {
    Candidate candidate{strategy};
    Planner(packer, hardware).Plan(candidate);
    ASSERT_EQ(candidate.status, Candidate::Status::kOk) << candidate.reason;
    EXPECT_EQ(candidate.memory.value_or(MemoryBreakdown()).total,
              std::ranges::max(TrialMemory(packer, strategy, kernels), {}, &MemoryBreakdown::total)
                  .total);
  }

  // The arena without the step's input tokens and labels, and how far it is over the bound.
  static std::pair<int64_t, double> Arena(ModelSpec spec, const std::string& text,
                                          int64_t micro_batches) {
    const Strategy strategy = ParseStrategy(text);
    spec.batch_size = strategy.dp * strategy.micro_batch * micro_batches;
    // The largest stage of a pipeline is the first, which reads no labels.
    const int64_t tokens = spec.batch_size / strategy.dp * spec.seq_len.value_or(0);
    const int64_t inputs = (strategy.pp == 1 ? 2 : 1) * tokens * SizeOf(DType::kInt64);
    const MemoryBreakdown memory =
        std::ranges::max(TrialMemory({{spec}, {}, Ops()}, strategy), {}, &MemoryBreakdown::total);
    const int64_t bound = memory.total - memory.temporaries + memory.live_temporaries;
    return {memory.total - inputs, static_cast<double>(memory.total) / static_cast<double>(bound)};
  }
};

TEST_F(MemoryFigure, ThePlannerGivesTheBytesOfTheWholeStepUnderAnyStrategy) {
  Hardware hardware = Hardware::Load("a100-80gb");
  hardware.device = "cpu";
  const unsigned seeds = std::getenv("SHAKEDOWN_SLOW_TESTS") != nullptr ? 600 : 30;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    const auto one_of = [&](const Strings& choices) { return choices[random() % choices.size()]; };
    ModelSpec spec{one_of({"gpt2", "llama", "bert", "albert", "mlp", "ffn"}), 4, 16};
    if (spec.name != "mlp" && spec.name != "ffn") spec = {spec.name, 2, 16, 2, 8, 37};
    if (random() % 2 == 0) spec.dropout = 0.1;
    std::string text = "micro_batch=2";
    for (const Strings& key : std::vector<Strings>{
             {"dp=1", "dp=2", "dp=2,zero=1", "dp=2,zero=2", "dp=2,zero=3"},
             {"tp=1", "tp=2", "tp=4,tp_mode=2d"},
             {"pp=1", "pp=2", "pp=3", "pp=2,vpp=2", "pp=3,schedule=zero_bubble",
              "pp=2,vpp=2,schedule=zero_bubble"},
             {"recompute=none", "recompute=full", "recompute=2", "recompute=selective"},
             {"offload=none", "offload=none", "offload=all"},
             {"precision=fp32", "precision=bf16", "precision=fp16"}}) {
      text += "," + one_of(key);
    }
    const Strategy strategy = ParseStrategy(text);
    spec.batch_size =
        strategy.dp * 2 * (2 * strategy.pp + 3 + static_cast<int>(random() % 5)) * strategy.vpp;
    SCOPED_TRACE(fmt::format("seed {}: {} -b {} {}", seed, spec.name, spec.batch_size, text));
    const ModelPacker packer({spec, {.clip_norm = seed % 2 == 0 ? 1.0 : 0.0}}, {}, Ops());
    ExpectThePlannersFigure(packer, strategy, hardware, Kernels());
  }
}

// ALBERT's shared weights have sums of many terms, whose GPU kernel keeps a table in the arena.
TEST_F(MemoryFigure, ThePlannerCountsWhatGpuKernelsKeepForEachMicroBatch) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const ModelPacker packer({{"albert", 10, 16, 2, 8, 37, 0, 11}}, {}, Ops());
  for (const char* strategy : {"micro_batch=1", "pp=2,micro_batch=1,precision=bf16"}) {
    SCOPED_TRACE(strategy);
    ExpectThePlannersFigure(packer, ParseStrategy(strategy), Hardware::Load("h100-80gb"),
                            CudaKernels());
  }
}

TEST_F(MemoryFigure, MoreMicroBatchesAddOnlyTheirInputs) {
  const ModelSpec llama{"llama", 4, 256, 4, 256, 8192};
  for (const char* text :
       {"dp=2,zero=1,micro_batch=1,precision=bf16", "dp=2,tp=2,micro_batch=1,recompute=full",
        "dp=2,zero=3,micro_batch=1,precision=bf16", "pp=3,micro_batch=1"}) {
    const int64_t stages = ParseStrategy(text).pp;
    const int64_t fewest = stages == 1 ? 2 : 2 * stages;
    const int64_t bytes = Arena(llama, text, fewest).first;
    for (const int64_t micro_batches : {fewest + 1, int64_t{16}}) {
      const auto [arena, over_bound] = Arena(llama, text, micro_batches);
      EXPECT_EQ(arena, bytes) << text << ", " << micro_batches << " micro-batches";
      // So small a stage has an embedding gradient as large as a micro-batch's activations.
      EXPECT_LT(over_bound, stages == 1 ? 1.05 : 1.1) << text << ", " << micro_batches;
    }
  }
}

TEST_F(MemoryFigure, AStageOfFrozenParametersHasOneArenaToo) {
  const OpRegistry ops = WithInterimOps(Ops());
  Model model = BuildModel({"gpt2", 4, 16, 2, 8, 37, 0, 9, {.tied_head = false}}, ops);
  std::vector<State> parameters = model.forward.state;
  std::erase_if(parameters, [](const State& state) { return !state.is_parameter; });
  parameters.pop_back();
  for (const State& state : parameters) model.forward.values[state.in].stop_gradient = true;
  const Program stage =
      Parallelize(model, {}, CompileStrategy(ParseStrategy("pp=2,micro_batch=1"), model), ops)
          .programs[0]
          .main;
  ASSERT_EQ(std::ranges::count(stage.ops, Role::kBackward, &Op::role), 0);
  std::set<int64_t> arenas;
  for (const int64_t micro_batches : {6, 7, 9}) {
    const ExecutionPlan plan = PlanExecution(
        {}, Unroll(stage, ops, OneForwardOneBackward(0, 2, micro_batches)), Kernels());
    EXPECT_EQ(FaultInPlan(plan), "");
    arenas.insert(plan.memory.total);
  }
  EXPECT_EQ(arenas.size(), 1U);
}

TEST_F(MemoryFigure, SlowLlama3HasOneArenaNearTheBound) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  ModelSpec llama{"llama", 32, 4096, 32, 8192, 128256};
  llama.architecture = {.key_value_heads = 8, .inner_dimension = 14336};
  for (const char* text : {"dp=32,tp=2,zero=1,micro_batch=1,precision=bf16",
                           "dp=8,tp=2,pp=4,zero=1,micro_batch=1,precision=bf16"}) {
    std::set<int64_t> arenas;
    for (const int64_t micro_batches : {2, 16, 64}) {
      const auto [arena, over_bound] = Arena(llama, text, micro_batches);
      fmt::print("{}, {} micro-batches: {} bytes beside the inputs, {:.4f} of the bound\n", text,
                 micro_batches, arena, over_bound);
      if (micro_batches > ParseStrategy(text).pp) arenas.insert(arena);
      EXPECT_LT(over_bound, 1.05) << text << ", " << micro_batches;
    }
    EXPECT_EQ(arenas.size(), 1U) << text;
  }
}

}  // namespace
}  // namespace shakedown

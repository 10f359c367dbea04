#include <algorithm>

#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

double TotalBytes(const TrialResult& result) {
  double total = 0;
  for (const auto& [kind, bytes] : result.collective_bytes) total += static_cast<double>(bytes);
  return total;
}

class Costs : public CommandTest {
 protected:
  TrialResult Alone(const std::string& flags, int rank = 0) const {
    Pack("trial", flags + " --overwrite");
    TrialResult result = Replay(
        fmt::format("trial --only_rank {} --profile_start_step 0 --profile_end_step 1", rank));
    EXPECT_TRUE(Succeeded(result)) << flags;
    return result;
  }

  // Planned, not run.
  ExecutionPlan PlanOf(const std::string& flags, int rank = 0) const {
    Pack("trial", flags + " --overwrite");
    LoadedTrial trial =
        LoadTrial(LoadContext(Path("trial") / ContextFileName(rank)), Path("trial"), Ops());
    return PlanExecution(std::move(trial.startup), std::move(trial.main), Kernels());
  }
};

// Two more square layers, since in 1D and 3D the layers take turns. The volumes are those of ring
// algorithms, in elements that a rank receives for one layer Y[M,N] = X[M,K] W[K,N].
TEST_F(Costs, ALinearLayerMovesWhatItsLayoutImplies) {
  const double m = 72;
  const double k = 36;
  const double n = k;
  const std::map<std::string, double> volumes = {
      // A layer by columns and one by rows have the same volume when they are square.
      {"tp=4", 2 * 3 / 4.0 * m * k},
      {"tp=4,tp_mode=2d", 3 * (m * k + k * n) / 4},
      {"tp=9,tp_mode=2d", 3 * 2 * (m * k + k * n) / 9},
      // With the sum of the weight's gradient across the depth.
      {"tp=8,tp_mode=2.5d,tp_depth=2", 3 * (m * k / 2 + k * n) / 4 + k * n / 4},
      {"tp=8,tp_mode=3d", 2 * (m * k + k * n + m * n) / 8}};
  for (const auto& entry : volumes) {
    const auto elements = [&](int layers) {
      return TotalBytes(Alone(
                 fmt::format("--model mlp --dimension {} --batch_size {} --layers {} --strategy {}",
                             k, m, layers, entry.first))) /
             4;
    };
    // 1D has one all-reduce for each pair of layers in each direction. The rest is the bias.
    const double counted = (elements(6) - elements(4)) / 2;
    EXPECT_GE(counted, entry.second) << entry.first;
    EXPECT_LE(counted, entry.second + 1.25 * n) << entry.first;
  }
}

TEST_F(Costs, TensorParallelModelsGatherNoActivationThatTheirLayoutDoesNot) {
  const std::string sizes =
      " --layers 2 --dimension 32 --heads 4 --seq_len 8 --vocab_size 101 --batch_size 8 "
      "--strategy ";
  for (const char* model : {"gpt2", "bert", "albert", "llama", "ffn"}) {
    const auto bytes = [&](int layers) {
      const std::string own = model == std::string("ffn") ? " -d 32 -s 8 -b 8 --strategy " : sizes;
      return TotalBytes(Alone(fmt::format("--model {} {} tp=2 --layers {}", model, own, layers)));
    };
    // As Megatron-LM: an all-reduce each way for attention, and for a feed-forward layer.
    EXPECT_EQ(bytes(3) - bytes(2), (model == std::string("ffn") ? 2 : 4) * 8 * 8 * 32 * 4) << model;
  }
  for (const char* grid : {"tp=4,tp_mode=2d", "tp=8,tp_mode=2.5d,tp_depth=2", "tp=8,tp_mode=3d"}) {
    const auto matmul_flops = [&](const std::string& strategy) {
      const TrialResult result = Alone(fmt::format("--model gpt2{}{}", sizes, strategy));
      return result.model_tflops_per_second / result.throughput * result.world_size;
    };
    // No product is computed twice; the vocabulary is padded by one.
    EXPECT_TRUE(Close({matmul_flops(grid)}, {matmul_flops("dp=1")}, 0.01, 0)) << grid;
    EXPECT_EQ(Alone("--model gpt2" + sizes + grid).collective_bytes.at("all_to_all"), 0) << grid;
  }
}

TEST_F(Costs, EachZeroStageNeedsLessMemory) {
  std::vector<int64_t> peaks;
  for (int stage = 0; stage <= 3; ++stage) {
    peaks.push_back(Alone(fmt::format("--model mlp --layers 8 --dimension 512 --batch_size 8 "
                                      "--strategy dp=4,micro_batch=1,zero={}",
                                      stage))
                        .memory.total);
    if (stage > 0) {
      EXPECT_LT(peaks[stage], peaks[stage - 1]);
    }
  }
  EXPECT_LT(100 * peaks[3], 45 * peaks[0]);
}

TEST_F(Costs, HybridShardingGathersWithinItsGroupAndAllReducesOnlyShards) {
  const std::string model =
      "--model mlp --layers 4 --dimension 64 --batch_size 8 --strategy zero=3,";
  const TrialResult hybrid = Alone(model + "dp=8,dp_shard=4");
  const TrialResult one_group = Alone(model + "dp=4");
  EXPECT_EQ(hybrid.memory.other_state, one_group.memory.other_state);
  for (const char* kind : {"all_gather", "reduce_scatter"})
    EXPECT_EQ(hybrid.collective_bytes.at(kind), one_group.collective_bytes.at(kind)) << kind;
  // Between two groups, a rank receives its shard of every gradient, and the loss.
  EXPECT_EQ(hybrid.collective_bytes.at("all_reduce") - one_group.collective_bytes.at("all_reduce"),
            hybrid.parameter_count / 4 * 4 + 4);
}

TEST_F(Costs, OffloadMovesStateToTheHost) {
  const std::string model = "--model mlp --layers 8 --dimension 256 --strategy offload=";
  const MemoryBreakdown none = Alone(model + "none").memory;
  EXPECT_EQ(Alone(model + "optimizer").memory.on_host, 2 * none.parameters);
  const MemoryBreakdown all = Alone(model + "all").memory;
  EXPECT_EQ(all.on_host, 3 * none.parameters);
  EXPECT_LT(all.total, none.total - 2.5 * none.parameters);
}

TEST_F(Costs, FullRecomputationAtLeastHalvesTheActivations) {
  const std::string model =
      "--model gpt2 --seq_len 1024 --batch_size 4 --dropout 0.1 --strategy recompute=";
  const int64_t all = PlanOf(model + "none").memory.temporaries;
  const int64_t full = PlanOf(model + "full").memory.temporaries;
  EXPECT_LT(2 * full, all);
  EXPECT_LT(PlanOf(model + "4").memory.temporaries, all);
}

TEST_F(Costs, APipelinesMemoryStopsGrowingAtItsDepth) {
  for (int rank = 0; rank < 4; ++rank) {
    const auto bytes = [&](int64_t micro_batches) {
      const MemoryBreakdown memory =
          PlanOf(fmt::format("--model gpt2 --layers 6 --dimension 64 --seq_len 64 --vocab_size 101 "
                             "--batch_size {} --strategy pp=4,micro_batch=2",
                             2 * micro_batches),
                 rank)
              .memory;
      // The ids and the labels.
      const int64_t inputs = 2 * (2 * micro_batches * 64 * 8);
      return std::pair(memory.live_temporaries, memory.total - inputs);
    };
    const auto [few_live, few] = bytes(6);
    const auto [many_live, many] = bytes(32);
    EXPECT_LE(many_live - few_live, 2 * 2 * (32 - 6) * 64 * 8) << rank;
    EXPECT_LE(many, 1.05 * few) << rank;
  }
}

TEST_F(Costs, StagesAreBalancedByCost) {
  // The head costs about as much as two layers.
  Pack("trial",
       "--model gpt2 --layers 7 --dimension 128 --seq_len 32 --vocab_size 3000 --strategy pp=3");
  std::vector<double> flops;
  for (int rank = 0; rank < 3; ++rank) {
    const TrialResult result = Replay(fmt::format("trial --only_rank {} {}", rank, kFewSteps));
    flops.push_back(result.model_tflops_per_second / result.throughput);
  }
  EXPECT_LT(std::ranges::max(flops), 1.3 * std::ranges::min(flops));
}

TEST_F(Costs, TheResultSaysWhereAStepsTimeAndBytesGo) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  const TrialResult result = Replay("trial");
  double seconds = 0;
  for (const char* phase : {"forward", "backward", "optimizer", "communication"}) {
    EXPECT_GT(result.phase_seconds.at(phase), 0) << phase;
    seconds += result.phase_seconds.at(phase);
  }
  EXPECT_LE(seconds, 1 / result.throughput);
  // Every gradient and the loss.
  EXPECT_EQ(result.collective_bytes.at("all_reduce"), 4 * (result.parameter_count + 1));
  EXPECT_TRUE(result.real);
}

TEST_F(Costs, OneRankOfATrialTooLargeForTheHostRunsAlone) {
  Pack("trial", "--model mlp --layers 2 --dimension 2048 --batch_size 4096 --strategy dp=4096");
  const Command::Ending full = Run("shakedown replay trial");
  EXPECT_EQ(full.status, 1);
  EXPECT_TRUE(Contains(full.out + full.err, "ResourceExhaustedError"));
  EXPECT_TRUE(Contains(full.out + full.err, "--only_rank"));
  const TrialResult alone = Replay("trial --only_rank 4095" + std::string(kFewSteps));
  EXPECT_TRUE(Succeeded(alone));
  EXPECT_FALSE(alone.real);
  EXPECT_TRUE(Contains(Run("shakedown replay trial --only_rank 7" + std::string(kFewSteps)).out,
                       "Not real"));
}

}  // namespace
}  // namespace shakedown

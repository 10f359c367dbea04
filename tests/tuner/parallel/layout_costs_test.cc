// What sequence, context and expert parallelism, the schedules and recomputation cost in bytes,
// idle time and memory. Nothing here runs a step.

#include <numeric>
#include <random>

#include "ops/attention/attention.h"
#include "ops/collective/collective.h"
#include "runtime/parallel.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/pack/model_packer.h"
#include "tuner/pack/rank_memory.h"
#include "tuner/parallel/pipeline_schedules.h"
#include "tuner/search/planner.h"
#include "tuner/trial/collective_match.h"

namespace shakedown {
namespace {

ModelSpec LlamaOf(int64_t layers, int64_t width, int64_t heads, int64_t inner, int64_t length,
                  int64_t batch, int64_t vocabulary = 128256) {
  ModelSpec spec{"llama", layers, width, heads, length, vocabulary, 0, batch};
  spec.architecture = {.key_value_heads = std::min<int64_t>(heads / 2, 8),
                       .inner_dimension = inner};
  return spec;
}

ModelSpec WithExperts(ModelSpec spec, int64_t experts) {
  spec.architecture.decoder.experts = {
      .experts = experts, .chosen = 2, .inner_dimension = *spec.architecture.inner_dimension};
  return spec;
}

// The elements that rank 0 receives for one more layer, by kind of collective.
std::map<std::string, double> TrafficOfALayer(ModelSpec spec, const std::string& strategy) {
  std::map<std::string, double> elements;
  for (const int sign : {-1, 1}) {
    spec.layers = sign < 0 ? 2 : 3;
    const ModelPacker packer({spec}, {}, Ops());
    const ParallelProgram parallel = packer.Divide(ParseStrategy(strategy));
    const GroupMap groups = parallel.GroupsOf(0);
    for (const auto& [kind, bytes] : TrafficOf(
             parallel.programs[0].main, [&](int64_t id) { return std::ssize(groups.at(id)); }))
      elements[kind] += sign * static_cast<double>(bytes) / sizeof(float);
  }
  return elements;
}

std::vector<MemoryBreakdown> MemoryByRank(const ModelPacker& packer, const std::string& strategy,
                                          int64_t limit = 0) {
  const ParallelProgram parallel =
      packer.Divide(ParseStrategy(strategy), MemoryBudget{limit, {.device = "cpu"}});
  SetThreadCount(1);
  std::vector<MemoryBreakdown> ranks(parallel.programs.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank)
    ranks[rank] = PlanRank(parallel, rank, FusedProgram(parallel.programs[rank].main, packer.ops()),
                           Kernels())
                      .memory;
  return ranks;
}

int64_t MostBytes(const ModelPacker& packer, const std::string& strategy, int64_t limit = 0) {
  return std::ranges::max(MemoryByRank(packer, strategy, limit), {}, &MemoryBreakdown::total).total;
}

// The volumes are those of Korthikanti et al., of ring attention, and of DeepSpeed Ulysses.
TEST(LayoutCosts, ALayerMovesWhatItsLayoutImplies) {
  const double h = 64;
  const double w = 32;
  for (const int64_t b : {1, 3, 4}) {
    const ModelSpec llama = LlamaOf(0, 64, 8, 96, 48, b, 101);
    const double tokens = 48.0 * static_cast<double>(b);
    auto moved = TrafficOfALayer(llama, "tp=4,sp=1");
    // Four all-gathers and four reduce-scatters, and two more all-gathers in place of keeping them.
    EXPECT_EQ(moved["all_gather"], 6 * 3 / 4.0 * tokens * h) << b;
    EXPECT_EQ(moved["reduce_scatter"], 4 * 3 / 4.0 * tokens * h) << b;
    EXPECT_EQ(moved["all_reduce"], 2 * 2 * 3 / 4.0 * h) << "only the norms' gradients";
    EXPECT_EQ(moved["all_to_all"], 0);

    moved = TrafficOfALayer(llama, "cp=4,cp_mode=ring");
    EXPECT_EQ(moved["send_recv"], 3 * 2 * 3 / 4.0 * tokens * w) << b;
    EXPECT_EQ(moved["all_gather"], 0);
    moved = TrafficOfALayer(llama, "cp=4,tp=2");
    EXPECT_EQ(moved["all_gather"] + moved["reduce_scatter"], 3 * 2 * 3 / 4.0 * tokens * w / 2) << b;
    moved = TrafficOfALayer(llama, "cp=4,cp_mode=ulysses");
    EXPECT_EQ(moved["all_to_all"], 2 * 3 / 16.0 * tokens * (2 * h + 2 * w)) << b;
    EXPECT_EQ(moved["all_gather"], 0);
  }
}

TEST(LayoutCosts, ExpertsTakeFourAllToAllsAndTheirGradientsStayWithTheirReplicas) {
  const double h = 64;
  const double k = 2;
  const ModelSpec mixtral = WithExperts(LlamaOf(0, 64, 8, 96, 48, 4, 101), 8);
  // Each slot also sends the number of its expert.
  const auto volume = [&](double tokens, double slots) {
    return 3 / 4.0 * tokens * slots * (4 * h + 1);
  };
  auto moved = TrafficOfALayer(mixtral, "dp=4,ep=4,ep_capacity=1");
  EXPECT_EQ(moved["all_to_all"], volume(48, k));
  EXPECT_EQ(moved["all_reduce"], 2 * 3 / 4.0 * (3 * h * h + 8 * h + 2 * h))
      << "attention, the router and the norms";
  EXPECT_EQ(TrafficOfALayer(mixtral, "dp=4,ep=4")["all_to_all"], volume(48, 4 * k));
  EXPECT_EQ(TrafficOfALayer(mixtral, "dp=2,cp=2,tp=2,sp=1,ep=4,ep_capacity=1")["all_to_all"],
            volume(24, k));
}

TEST(LayoutCosts, ZeroShardsAcrossDataAndContextRanks) {
  const ModelPacker packer({LlamaOf(2, 256, 8, 512, 64, 4, 1024)}, {}, Ops());
  EXPECT_EQ(MemoryByRank(packer, "dp=2,cp=2,zero=3")[0].parameters,
            MemoryByRank(packer, "dp=4,zero=3")[0].parameters);
}

TEST(LayoutCosts, EveryRankHasTheSameShareOfCausalAttention) {
  for (const char* mode : {"all_gather", "ring"}) {
    const ModelPacker packer({LlamaOf(1, 16, 2, 16, 48, 1, 37)}, {}, Ops());
    const Program main =
        packer.Divide(ParseStrategy(fmt::format("cp=4,cp_mode={}", mode))).programs[0].main;
    for (int position = 0; position < 4; ++position) {
      int64_t scores = 0;
      for (const Op& op : main.ops) {
        if (!op.Is(Trait::kAttention) || op.role != Role::kForward) continue;
        const AttentionShape shape = AttentionShape::Of({main, op}, position);
        for (int64_t query = 0; query < shape.queries; ++query)
          scores += shape.KeysSeenBy({query, query + 1}).size();
      }
      EXPECT_EQ(scores, 48 * 49 / 2 / 4) << mode << " " << position;
    }
  }
}

// The activations of a layer are what one more layer adds, less its gradients.
TEST(LayoutCosts, ActivationsFallInProportionToTpUnderSpAndToCp) {
  const auto bytes = [](const std::string& strategy) {
    const auto with_layers = [&](int64_t layers) {
      const ModelPacker packer({LlamaOf(layers, 128, 16, 384, 8192, 1, 256)}, {}, Ops());
      return static_cast<double>(
          MemoryByRank(packer, strategy + ",precision=bf16")[0].live_temporaries);
    };
    return with_layers(5) - with_layers(3);
  };
  const double whole = bytes("dp=1");
  for (const int degree : {2, 4, 8}) {
    for (const char* keys : {"sp=1,tp", "cp", "cp_mode=ring,cp"})
      EXPECT_TRUE(Close({bytes(fmt::format("{}={}", keys, degree)) * degree}, {whole}, 0.02))
          << keys << degree;
    // Ulysses keeps attention's result both by heads and by positions.
    EXPECT_TRUE(
        Close({bytes(fmt::format("cp_mode=ulysses,cp={}", degree)) * degree}, {whole}, 0.07))
        << degree;
    EXPECT_GT(bytes(fmt::format("tp={}", degree)) * degree, 1.25 * whole);
  }
}

TEST(PipelineSchedules, IdleAsLongAsTheirFormulasSay) {
  constexpr double kF = 12;
  constexpr double kB = 12;
  constexpr double kW = 8;
  for (const int p : {2, 3, 4, 8}) {
    for (const int m : {p, 2 * p, 5 * p}) {
      const auto idle = [&](int v, bool defers) {
        StageSeconds seconds;
        seconds[Action::Kind::kForward] = kF / v;
        seconds[Action::Kind::kBackward] = (kB + kW) / v;
        seconds[Action::Kind::kBackwardInput] = kB / v;
        seconds[Action::Kind::kBackwardWeight] = kW / v;
        const SchedulePlayer player(PipelineSchedules({p, v, defers, v > 1 ? p : 1}, m));
        const double end = std::ranges::max(player.Ends(std::vector(size_t{1} * p * v, seconds)));
        return end - m * (kF + kB + kW);
      };
      EXPECT_EQ(idle(1, false), (p - 1) * (kF + kB + kW)) << p << " " << m;
      EXPECT_EQ(idle(1, true), (p - 1) * (kF + kB - kW)) << p << " " << m;
      for (const int v : {2, 4})
        EXPECT_EQ(idle(v, false), (p - 1) * (kF + kB + kW) / v) << p << " " << m;
    }
  }
}

// Each transfer becomes a call that waits for its peer, and the ranks' calls are played together.
TEST(PipelineSchedules, NeverDeadlockThoughEverySendWaits) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const auto p = static_cast<int>(2 + random() % 6);
    const auto v = static_cast<int>(1 + random() % 4);
    const auto m = static_cast<int64_t>(1 + random() % 20);
    const PipelineShape shape{p, v, v == 1 || random() % 2 == 0,
                              v > 1 ? RoundOfInterleaving(p, m) : 1};
    std::vector<int> everyone(p);
    std::iota(everyone.begin(), everyone.end(), 0);
    std::vector<RankCalls> ranks;
    for (const Schedule& schedule : PipelineSchedules(shape, m)) {
      CollectiveCalls calls;
      for (const Action& action : schedule) {
        if (action.kind < Action::Kind::kReceiveForward) continue;
        const bool sends =
            action.kind == Action::Kind::kSendForward || action.kind == Action::Kind::kSendBackward;
        const int other = action.stage + (action.kind == Action::Kind::kSendForward ||
                                                  action.kind == Action::Kind::kReceiveBackward
                                              ? 1
                                              : -1);
        const int peer = other % p;
        const bool joins = !sends && !calls.step.empty() && calls.step.back().peer == peer &&
                           calls.step.back().received.empty();
        if (!joins) calls.step.emplace_back().peer = peer;
        CollectiveCall& call = calls.step.back();
        (sends ? call.sent : call.received)
            .push_back(fmt::format("{} from {} to {}", action.micro_batch,
                                   sends ? action.stage : other, sends ? other : action.stage));
      }
      ranks.push_back({{{0, everyone}}, std::make_shared<CollectiveCalls>(calls)});
    }
    EXPECT_NO_THROW(MatchCollectives(ranks)) << p << " " << v << " " << m;
  }
}

std::vector<double> FlopsByRank(const ModelPacker& packer, const std::string& strategy) {
  std::vector<double> flops;
  for (const RankProgram& own : packer.Divide(ParseStrategy(strategy)).programs) {
    flops.push_back(0);
    for (const Op& op : own.main.ops)
      flops.back() += op.Is(Trait::kContraction) ? CostOf({own.main, op}).flops : 0;
  }
  return flops;
}

TEST(LayoutCosts, StagesStayBalancedWithAHeavyHeadAndAnEncodersOutput) {
  const auto worst = [](const std::vector<double>& flops) {
    return std::ranges::max(flops) * static_cast<double>(flops.size()) /
           std::reduce(flops.begin(), flops.end());
  };
  // The head costs as much as two and a half of its 30 layers.
  const ModelPacker llama({LlamaOf(30, 64, 4, 224, 16, 4, 2048)}, {}, Ops());
  for (const char* strategy : {"pp=4", "pp=4,vpp=2", "pp=4,vpp=3", "pp=2,vpp=8"})
    EXPECT_LT(worst(FlopsByRank(llama, strategy + std::string(",micro_batch=1"))), 1.12)
        << strategy;
  const ModelPacker t5({.spec = ModelSpec{RecordFile("archives/t5.pt2").string()}}, {}, Ops());
  for (const char* strategy : {"pp=2", "pp=3", "pp=4"})
    EXPECT_LT(worst(FlopsByRank(t5, strategy)), 1.25) << strategy;
}

TEST(LayoutCosts, MoreRecomputationNeverNeedsMoreMemory) {
  ModelSpec gpt2{"gpt2", 24, 64, 4, 512, 1024, 0.1, 4};
  for (const ModelSpec& spec : {LlamaOf(24, 64, 4, 224, 512, 4, 1024), gpt2}) {
    const ModelPacker packer({spec}, {}, Ops());
    for (const std::string layout : {"precision=bf16", "tp=2,sp=1", "pp=2,micro_batch=2"}) {
      int64_t before = MostBytes(packer, layout);
      EXPECT_LT(MostBytes(packer, layout + ",recompute=selective"), 0.93 * before)
          << spec.name << layout;
      for (const char* segments : {"2", "5", "12", "20", "40", "full"}) {
        const int64_t bytes = MostBytes(packer, layout + ",recompute=" + segments);
        EXPECT_LE(bytes, before) << spec.name << " " << layout << " " << segments;
        before = bytes;
      }
    }
  }
}

TEST(LayoutCosts, AutomaticRecomputationTakesNoMoreThanFits) {
  const ModelPacker packer({LlamaOf(8, 64, 4, 224, 512, 8, 256)}, {}, Ops());
  for (const std::string layout : {"micro_batch=2", "pp=2,vpp=2,micro_batch=1"}) {
    const int64_t most = MostBytes(packer, layout);
    const int64_t least = MostBytes(packer, layout + ",recompute=full");
    const Strategy strategy = ParseStrategy(layout + ",recompute=auto");
    double flops_before = 0;
    for (const int percent : {100, 85, 60, 30, 0}) {
      const int64_t limit = least + (most - least) * percent / 100;
      const int64_t bytes = MostBytes(packer, ToString(strategy), limit);
      EXPECT_LE(bytes, limit) << layout << percent;
      EXPECT_GT(bytes, limit - (most - least) / 8) << layout << percent;
      const ParallelProgram parallel =
          packer.Divide(strategy, MemoryBudget{limit, {.device = "cpu"}});
      double flops = 0;
      for (const Op& op : parallel.programs[0].main.ops)
        flops += op.recomputed ? CostOf({parallel.programs[0].main, op}).flops : 0;
      EXPECT_EQ(parallel.recomputed.empty(), percent == 100);
      EXPECT_TRUE(percent == 100 ? flops == 0 : flops > flops_before) << layout << percent;
      flops_before = flops;
    }
  }
}

void ExpectToFitAnH100(const ModelSpec& spec, const std::string& strategy) {
  const ModelPacker packer({spec}, {}, Ops());
  const Hardware h100 = Hardware::Load("h100-80gb");
  Candidate candidate{ParseStrategy(strategy + ",micro_batch=1,precision=bf16")};
  Planner(packer, h100).Plan(candidate);
  EXPECT_EQ(candidate.status, Candidate::Status::kOk) << strategy << ": " << candidate.reason;
}

TEST(LayoutCosts, PublishedLayoutsFitAnH100) {
  ExpectToFitAnH100(LlamaOf(32, 4096, 32, 14336, 131072, 8), "dp=4,cp=16,zero=3");
  ExpectToFitAnH100(LlamaOf(80, 8192, 64, 28672, 8192, 128),
                    "dp=8,tp=4,sp=1,cp=2,pp=4,vpp=5,zero=1");
  ExpectToFitAnH100(WithExperts(LlamaOf(32, 4096, 32, 14336, 4096, 256, 32000), 8),
                    "dp=64,ep=8,zero=1,recompute=auto");
}

// Table 4 of "The Llama 3 Herd of Models".
TEST(LayoutCosts, SlowLlama405bFitsAnH100InMetasLayouts) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "tools/test --full runs it";
  const std::string rest = ",tp=8,sp=1,pp=16,vpp=8,zero=1,recompute=auto";
  for (const char* dp : {"dp=64", "dp=128"})
    ExpectToFitAnH100(LlamaOf(126, 16384, 128, 53248, 8192, 2048), dp + rest);
  ExpectToFitAnH100(LlamaOf(126, 16384, 128, 53248, 131072, 128), "dp=8,cp=16" + rest);
}

}  // namespace
}  // namespace shakedown

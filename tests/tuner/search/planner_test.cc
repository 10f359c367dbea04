#include "tuner/search/planner.h"

#include <algorithm>
#include <random>

#include "base/strings.h"
#include "ops/registries.h"
#include "tests/support/json_command.h"
#include "tuner/cost/op_time.h"
#include "tuner/search/measure_hardware.h"
#include "tuner/search/shortlist.h"
#include "tuner/search/space_request.h"
#include "tuner/trial/fused_step.h"

namespace shakedown {
namespace {

using PlanAnswers = JsonCommandTest;

constexpr const char* kSmallLlamaPlan =
    "plan -m llama -l 4 -d 1024 -s 2048 --vocab_size 8192 --hardware h100-80gb ";

ModelPacker PackerToPlan(ModelSpec spec) {
  ModelSource source{.spec = std::move(spec)};
  source.only_planned = true;
  return {source, {}, AllOps()};
}

std::vector<Candidate> WholeSpace(const ModelPacker& packer, const Hardware& hardware, int ranks,
                                  const char* only) {
  SpaceRequest request;
  request.space.Restrict(only);
  return request.Candidates(ranks, ModelOutline(packer.model()), hardware);
}

// The model prices one block of each kind; this prices every op of the real step.
TEST(CostModel, AddsUpToTheOpsOfTheWholeStep) {
  const Hardware h100 = Hardware::Load("h100-80gb");
  for (const char* name : {"llama", "gpt2", "bert", "albert", "mlp"}) {
    ModelSpec spec{.name = name, .layers = 5, .dimension = 2048, .seq_len = 512, .batch_size = 16};
    const ModelPacker packer = PackerToPlan(spec);
    const Planner planner(packer, h100);
    for (const char* text : {"dp=1", "micro_batch=4,precision=bf16", "tp=2,precision=bf16"}) {
      const RankProgram own = packer.Divide(ParseStrategy(text)).programs[0];
      const Program step = FusedProgram(own.main, packer.ops()).Step(own.schedule);
      double seconds = 0;
      for (const Op& op : step.ops) {
        if (op.role != Role::kOptimize && !op.Is(Trait::kCollective) && !op.Is(Trait::kDataSource))
          seconds += SecondsOf({step, op}, h100);
      }
      const Prediction prediction = planner.cost_model().Predict(ParseStrategy(text));
      EXPECT_NEAR(
          (prediction.seconds[Prediction::kForward] + prediction.seconds[Prediction::kBackward]) /
              seconds,
          1, 0.04)
          << name << " " << text;
    }
  }
}

TEST(CostModel, EstimatesAreNearThePlannedMemory) {
  const Hardware h100 = Hardware::Load("h100-80gb");
  const ModelPacker packer = PackerToPlan({"llama", 8, 2048, 16, 4096, 16384, 0, 16});
  const Planner planner(packer, h100);
  std::vector<Candidate> candidates = WholeSpace(packer, h100, 8, "tp_mode=1d");
  std::ranges::shuffle(candidates, std::mt19937(7));
  std::vector<double> errors;
  for (Candidate& one : std::span(candidates).first(24)) {
    planner.Plan(one);
    if (!one.memory || !one.prediction) continue;
    errors.push_back(std::abs(
        static_cast<double>(one.prediction->bytes) / static_cast<double>(one.memory->total) - 1));
    int64_t sum = 0;
    for (const auto& [kind, bytes] : one.MemoryByKind()) sum += bytes;
    EXPECT_EQ(sum, one.memory->total);
  }
  ASSERT_GT(errors.size(), 20U);
  std::ranges::sort(errors);
  EXPECT_LT(errors[errors.size() / 2], 0.1);
}

TEST(Planner, AFewPlansFindWhatPlanningEveryCandidateDoes) {
  const ModelPacker packer = PackerToPlan({"llama", 4, 2048, 16, 2048, 4096, 0, 8});
  for (const int64_t mebibytes : {2'000, 3'000, 20'000}) {
    Hardware gpu = Hardware::Load("a100-80gb");
    gpu.memory_bytes = mebibytes << 20;
    const Planner planner(packer, gpu);
    std::vector<std::string> picks;
    for (const int64_t ops : {int64_t{0}, INT64_MAX}) {
      Ranking ranking{WholeSpace(
          packer, gpu, 4, "tp_mode=1d,schedule=1f1b,offload=none,micro_batch=1,sp=0,pp=1:2")};
      planner.Prescreen(ranking.candidates, {ops});
      Recommend(ranking);
      ASSERT_NE(ranking.best(), nullptr) << mebibytes;
      picks.push_back(ToString(ranking.best()->strategy));
    }
    EXPECT_EQ(picks[0], picks[1]) << mebibytes;
  }
}

TEST(MeasureHardware, FindsTheRatesOfACluster) {
  Hardware truth = Hardware::Load("h100-80gb");
  const Machine assumed{truth, 16};
  truth.half_precision_flops *= 0.8;
  truth.fp32_flops *= 0.7;
  truth.attention_share *= 0.6;
  truth.memory_bytes_per_second *= 1.2;
  truth.within_node = {3e-6, 150e9};
  truth.between_nodes = {2e-5, 9e9};
  const Hardware found = MeasureHardware(
      assumed,
      [&](const ModelPacker& packer, const Strategy& strategy) {
        return Planner(packer, truth).cost_model().Predict(strategy).step_seconds();
      },
      [](const char*) {});
  for (const auto rate : {&Hardware::half_precision_flops, &Hardware::fp32_flops,
                          &Hardware::attention_share, &Hardware::memory_bytes_per_second})
    EXPECT_NEAR(found.*rate / truth.*rate, 1, 0.03);
  for (const auto link : {&Hardware::within_node, &Hardware::between_nodes}) {
    EXPECT_NEAR((found.*link).bytes_per_second / (truth.*link).bytes_per_second, 1, 0.03);
    EXPECT_NEAR((found.*link).latency / (truth.*link).latency, 1, 0.03);
  }
}

// Each rank is told that it is alone on its host.
TEST_F(PlanAnswers, DoctorMeasuresTheNetworkUnderALauncher) {
  WriteFileAtomically(Path("launch"),
                      "#!/bin/sh\nexec mpirun --allow-run-as-root --oversubscribe -np 2 env "
                      "OMPI_COMM_WORLD_LOCAL_SIZE=1 OMPI_COMM_WORLD_LOCAL_RANK=0 \"$@\"\n");
  fs::permissions(Path("launch"), fs::perms::owner_all);
  const std::string doctor = "doctor --device cpu --write_hardware here.json";
  const Json hardware = Ask(doctor + " --launcher=" + Path("launch").string());
  EXPECT_EQ(hardware["devices_per_node"], 1);
  EXPECT_NE(hardware["network_bytes_per_second"], 1e9);
  EXPECT_EQ(Ask("plan -m mlp -l 2 -d 64 -g 2 --hardware here.json")["best"]["status"], "ok");
  EXPECT_TRUE(Contains(Run("shakedown " + doctor).err, "exists already"));
}

TEST_F(PlanAnswers, ItsFiguresAgreeWithEachOther) {
  const Json ranking = Ask(std::string(kSmallLlamaPlan) + "-b 16 -g 4 --tokens 2T");
  const Json& best = ranking["best"];
  const auto sum = [](const Json& parts) {
    double total = 0;
    for (const Json& part : parts) total += part.get<double>();
    return total;
  };
  const double tokens = best["predicted_tokens_per_second"];
  EXPECT_NEAR(tokens * sum(best["predicted_phase_seconds"]), 16 * 2048, 1e-3);
  EXPECT_EQ(sum(best["memory"]), best["peak_bytes"].get<double>());
  EXPECT_NEAR(best["predicted_gpu_hours"].get<double>(), 4 * 2e12 / tokens / 3600, 1e-3);
  // PaLM's formula, without the embedding's table.
  const double flops =
      6 * (ranking["parameter_count"].get<double>() - 8192 * 1024) + 12.0 * 4 * 1024 * 2048;
  EXPECT_NEAR(best["predicted_mfu"].get<double>(), tokens * flops / 4 / 989e12, 0.005);
  for (const Json& row : ranking["candidates"]) {
    EXPECT_EQ(row.contains("pruned_by"), row["status"] == "pruned") << row;
    EXPECT_EQ(row.contains("predicted_samples_per_second"), row["status"] != "invalid") << row;
    EXPECT_TRUE(row["status"] != "ok" || row.contains("peak_bytes")) << row;
  }
}

TEST_F(PlanAnswers, MemoryIsSortedIntoItsKinds) {
  const Json ranking = Ask(std::string(kSmallLlamaPlan) + "-b 4 --strategy micro_batch=1");
  const Json& memory = ranking["best"]["memory"];
  const double weights = 4 * ranking["parameter_count"].get<double>();
  EXPECT_NEAR(memory["parameters"].get<double>() / weights, 1, 0.01);
  EXPECT_NEAR(memory["optimizer_state"].get<double>() / weights, 2, 0.01);
  EXPECT_NEAR(memory["gradients"].get<double>() / weights, 1, 0.05);
  EXPECT_GT(
      Ask(std::string(kSmallLlamaPlan) + "--strategy offload=optimizer")["best"]["memory"]["host"],
      1.99 * weights);
}

TEST_F(PlanAnswers, ListsShowTheFewestDevicesThatFit) {
  const std::string plan =
      std::string(kSmallLlamaPlan) + "--space offload=none --memory_limit 800MiB -b 8,16 -g ";
  const Json ranking = Ask(plan + "4,1");
  ASSERT_EQ(ranking["scaling"].size(), 4U);
  EXPECT_TRUE(ranking["scaling"][0]["best"].is_null());
  EXPECT_EQ(ranking["scaling"][1]["best"], ranking["best"]);
  EXPECT_TRUE(Contains(Run("shakedown " + plan + "1,4").out,
                       "that fit: 4 for a batch of 8, 4 for a batch of 16."));
  const Command::Ending none = Run("shakedown " + plan + "1");
  EXPECT_EQ(none.status, 1);
  EXPECT_TRUE(Contains(none.out, "No strategy fits. The closest is dp=1,micro_batch=1,recompute="));
  EXPECT_TRUE(Contains(none.out, "zero, tp"));
  for (const char* flags : {"-g 1,024", "-g 2,4 --strategy dp=2", "--tokens many", "-g 2,,4"})
    EXPECT_EQ(Run(fmt::format("shakedown {}{}", kSmallLlamaPlan, flags)).status, 2) << flags;
}

TEST_F(PlanAnswers, TheReportHasTheTimelineAndTheMemory) {
  Ask(std::string(kSmallLlamaPlan) +
      "-b 8 -g 4 --space pp=4,schedule=1f1b,micro_batch=1 --target megatron --out <b>");
  const std::string page = ReadFile(Path("<b>/report.html"));
  for (const char* part :
       {"Recommended: dp=1,pp=4", "stage 3, micro-batch 7", "Memory over the step", "&lt;b&gt;"})
    EXPECT_TRUE(Contains(page, part));
  EXPECT_FALSE(Contains(page, "<b>"));
  EXPECT_TRUE(
      Contains(ReadFile(Path("<b>/megatron_flags.txt")), "--pipeline-model-parallel-size 4"));
}

}  // namespace
}  // namespace shakedown

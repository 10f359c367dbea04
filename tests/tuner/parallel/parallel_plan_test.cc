#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tests/support/training_runs.h"
#include "tuner/pack/model_packer.h"
#include "tuner/parallel/compile_strategy.h"

namespace shakedown {

namespace {

// Plans that no strategy key asks for yet must train as the serial run does.
class ParallelPlans : public TrainingTest {
 protected:
  void ExpectSerialResult(const ModelSpec& spec, const std::string& strategy,
                          const std::function<void(ParallelPlan&)>& change) const {
    const ModelPacker packer({.spec = spec}, {}, Ops());
    const auto save = [&](const char* folder, const ParallelPlan& plan) {
      SaveTrial(packer.Draft({}, Parallelize(packer.model(), {}, plan, packer.ops())), Path(folder),
                true, packer.ops());
    };
    save("serial", {});
    ParallelPlan plan = CompileStrategy(ParseStrategy(strategy), packer.model());
    change(plan);
    save("split", plan);
    EXPECT_TRUE(Matches("split", Train("serial"), false));
  }

  // Each micro-batch goes through all stages and back before the next starts.
  static void UseStages(ParallelPlan& plan, const std::vector<int>& rank_of_stage,
                        bool splits_backward) {
    plan.rank_of_stage = rank_of_stage;
    plan.schedules = [=](int64_t micro_batches) {
      using enum Action::Kind;
      std::vector<Schedule> schedules(std::ranges::max(rank_of_stage) + 1);
      const auto stages = static_cast<int>(rank_of_stage.size());
      const auto of = [&](int stage) -> Schedule& { return schedules[rank_of_stage[stage]]; };
      for (int64_t i = 0; i < micro_batches; ++i) {
        for (int stage = 0; stage < stages; ++stage)
          AppendWithTransfers(of(stage), {kForward, stage, i});
        for (int stage = stages - 1; stage >= 0; --stage)
          AppendWithTransfers(of(stage), {splits_backward ? kBackwardInput : kBackward, stage, i});
        for (int stage = stages - 1; splits_backward && stage >= 0; --stage)
          of(stage).push_back({kBackwardWeight, stage, i});
      }
      return schedules;
    };
  }

  const ModelSpec gpt2_{"gpt2", 3, 16, 2, 8, 37, 0.1, 4};
};

TEST_F(ParallelPlans, TheStagesMayFormAVWithTheWeightGradientsPutOff) {
  ExpectSerialResult(gpt2_, "tp=2,micro_batch=2", [](ParallelPlan& plan) {
    UseStages(plan, {0, 1, 1, 0}, true);
  });
}

TEST_F(ParallelPlans, ANewAxisMayShardTheSequenceOfTheInputs) {
  ExpectSerialResult(gpt2_, "dp=1", [](ParallelPlan& plan) {
    plan.mesh = DeviceMesh({{"samples", 2}, {"tokens", 2}});
    for (int dimension = 0; const MeshAxis& axis : plan.mesh.axes()) {
      const Placement shard = Placement::Shard(dimension);
      plan.partitioning.push_back(
          {axis,
           dimension++ == 0 ? AxisSharding::Kind::kData : AxisSharding::Kind::kTensor,
           {{"input_ids", shard}, {"labels", shard}}});
    }
  });
  EXPECT_TRUE(Contains(Run("shakedown inspect split").out, "Out=%logits: f32[2,4,37]"));
}

TEST_F(ParallelPlans, TheIrIsDumpedAfterEachPass) {
  fs::create_directories(Path("ir"));
  WriteFileAtomically(Path("ir/1_notes.txt"), "mine");
  Pack("first", kTinyMlp + std::string(" --strategy dp=2,recompute=full --dump_ir ir"));
  Pack("second", kTinyMlp + std::string(" --strategy tp=2 --dump_ir ir"));
  std::set<std::string> names;
  for (const fs::directory_entry& file : fs::directory_iterator(Path("ir")))
    names.insert(file.path().filename());
  EXPECT_EQ(Join({names.begin(), names.end()}, " "),
            ".shakedown-manifest 00_input.txt 01_assign_stages.txt 02_backward_and_optimizer.txt "
            "03_partition_tp.txt 04_fsdp.txt "
            "05_expand_reshards.txt 06_simplify.txt 07_pipeline_rank0.txt 08_startup_rank0.txt "
            "1_notes.txt");
  EXPECT_TRUE(Contains(ReadFile(Path("ir/03_partition_tp.txt")), "param %fc.0.weight: f32[8,4]"));
}

TEST_F(ParallelPlans, TracesAndErrorsNameTheModuleOfAnOp) {
  Pack("trial", kTinyGpt2 + std::string(" --strategy tp=2,recompute=full"));
  Replay("trial --trace trace.json" + std::string(kFewSteps));
  std::set<std::string> seen;
  const auto trace = nlohmann::json::parse(ReadFile(Path("trace.json")));
  for (const auto& event : trace["traceEvents"])
    seen.insert(Join({event["name"], event["cat"], event["args"]["scope"]}));
  for (const char* op : {"gelu, forward, h.1.mlp", "fusion, backward, h.1.mlp.fc",
                         "matmul_v2, backward, h.0.attn.q"})
    EXPECT_TRUE(seen.contains(op)) << op;

  SaveNpy("ids.npy", Tensor({DType::kInt64, {4, 9}}, std::vector<double>(36, 99)));
  Pack("bad", kTinyGpt2 + std::string(" --feed input_ids=ids.npy"));
  EXPECT_TRUE(Failed(Replay("bad"), ErrorType::kOutOfRange, ") in wte"));
}

}  // namespace

}  // namespace shakedown

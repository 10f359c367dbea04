#include "graph/verifier.h"
#include "ops/collective/collective.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/parallel/forward_passes.h"
#include "tuner/parallel/fsdp.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/partitioner.h"
#include "tuner/parallel/pipeline_stages.h"
#include "tuner/parallel/prefetch.h"
#include "tuner/parallel/recompute.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {

namespace {

const OpRegistry& PassOps() {
  static const OpRegistry ops = WithInterimOps(Ops());
  return ops;
}

Program ParseIr(std::string_view text) { return ParseText(text, PassOps()); }

// As LLVM's FileCheck does: the program is valid, and its text has these fragments in this order.
testing::AssertionResult HasInOrder(const Program& program, const Strings& fragments) {
  Verify(program);
  const std::string text = ToText(program);
  size_t at = 0;
  for (const std::string& fragment : fragments) {
    at = text.find(fragment, at);
    if (at == std::string::npos)
      return testing::AssertionFailure() << "no " << fragment << " in its turn in\n" << text;
    at += fragment.size();
  }
  return testing::AssertionSuccess();
}

std::string OpNames(const Program& program) {
  Verify(program);
  Strings names;
  for (const Op& op : program.ops) names.push_back(op.def->name);
  return Join(names, " ");
}

constexpr const char* kTwoLayers = R"(feed %x: f32[4,8]  param %a: f32[8,8]  param %b: f32[8,8]
  matmul_v2(X=%x, Y=%a) -> (Out=%h) @scope("up")
  relu(X=%h) -> (Out=%r)
  matmul_v2(X=%r, Y=%b) -> (Out=%y) @scope("down")
  mean(X=%y) -> (Out=%loss)  output %loss)";

TEST(DecomposeNormsPass, WritesOutANormUnlessItsStatisticsAreRead) {
  const std::string norm = R"(feed %x: f32[2,4]
    layer_norm(X=%x) {begin_norm_axis=1} -> (Y=%y, Mean=%mean, Variance=%variance)  output %y)";
  EXPECT_EQ(OpNames(DecomposeNorms(ParseIr(norm), PassOps())),
            "reduce_mean elementwise_sub square reduce_mean scale rsqrt elementwise_mul");
  EXPECT_EQ(OpNames(DecomposeNorms(ParseIr(norm + " exp(X=%mean) -> (Out=%e)"), PassOps())),
            "layer_norm exp");
}

TEST(AssignStagesPass, CutsBetweenLayersAndGivesEachStageItsOwnUseOfAParameter) {
  BlockBoundaries boundaries;
  EXPECT_TRUE(HasInOrder(AssignStages(ParseIr(kTwoLayers), PassOps(), 2, boundaries),
                         {"use_parameter(X=%a) -> (Out=%a@stage0: f32[8,8]) @stage(0)",
                          "relu(X=%h) -> (Out=%r: f32[4,8]) @stage(0)",
                          "assign(X=%r) -> (Out=%r@stage1: f32[4,8]) @stage(1)",
                          "matmul_v2(X=%r@stage1, Y=%b@stage1)"}));
  EXPECT_TRUE(boundaries.stage_inputs.contains("r@stage1"));
  ASSERT_EQ(boundaries.blocks.size(), 2);
  EXPECT_EQ(boundaries.blocks[1].stage, 1);
  EXPECT_EQ(boundaries.blocks[1].inputs.at(0).first, "r");
  EXPECT_ERROR(kInvalidArgument, "more than the 2 block(s)",
               AssignStages(ParseIr(kTwoLayers), PassOps(), 3, boundaries));
}

TEST(AutocastPass, RunsMatmulsInHalfPrecisionAndTheLossInFp32) {
  EXPECT_TRUE(HasInOrder(Autocast(ParseIr(kTwoLayers), PassOps(), DType::kBFloat16),
                         {"matmul_v2(X=%x@bf16, Y=%a@bf16) -> (Out=%h: bf16[4,8]) @scope(\"up\")",
                          "relu(X=%h) -> (Out=%r: bf16[4,8])", "matmul_v2(X=%r, Y=%b@bf16)",
                          "mean(X=%y@f32) -> (Out=%loss: f32["}));
}

TEST(PartitionPass, ADataAxisShardsTheInputAndAllReducesTheLoss) {
  ShardingSpecs specs = {{"h", {{4, 8}}}, {"a", {{8, 8}}}};
  const AxisSharding axis{{"dp", 2, 0}, AxisSharding::Kind::kData, {{"x", Placement::Shard(0)}}};
  EXPECT_TRUE(HasInOrder(Partition(ParseIr(kTwoLayers), PassOps(), axis, specs),
                         {"feed %x: f32[2,8]", "param %a: f32[8,8]", "Out=%y: f32[2,8]", "mean(",
                          "{scale=0.5}", "c_allreduce_sum("}));
  EXPECT_EQ(specs["h"].shards, (std::vector{DimShard{0, 0, 2, 2}}));
  EXPECT_TRUE(specs["a"].shards.empty());
}

TEST(PartitionPass, ATensorAxisPairsAColumnParallelLayerWithARowParallelOne) {
  ShardingSpecs specs;
  const AxisSharding axis{{"tp", 2, 3}, AxisSharding::Kind::kTensor, {}, WeightSharding()};
  const Program program = Partition(ParseIr(kTwoLayers), PassOps(), axis, specs);
  EXPECT_EQ(OpNames(program), "matmul_v2 relu matmul_v2 c_allreduce_sum mean");
  EXPECT_TRUE(HasInOrder(program, {"feed %x: f32[4,8]", "param %a: f32[8,4]", "param %b: f32[4,8]",
                                   "Out=%r: f32[4,4]", "{ring_id=3}"}));
}

TEST(PartitionPass, FollowsAnnotationsOnAnyDimensionOfAnyValue) {
  ShardingSpecs specs;
  const auto partition = [&](decltype(AxisSharding::annotations) annotations) {
    return Partition(ParseIr(kTwoLayers), PassOps(),
                     {{"m", 2, 0}, AxisSharding::Kind::kTensor, std::move(annotations)}, specs);
  };
  EXPECT_TRUE(HasInOrder(partition({{"x", Placement::Shard(1)}, {"h", Placement::Shard(0)}}),
                         {"feed %x: f32[4,8]", "param %a: f32[4,8]", "param %b: f32[8,8]",
                          "take_part(X=%x) {axis=1, parts=2, ring_id=0}", "reduce_scatter_dim(",
                          "Out=%h: f32[2,8]", "Out=%y: f32[2,8]"}));
  EXPECT_TRUE(HasInOrder(partition({{"b", Placement::Shard(1)}}),
                         {"param %a: f32[8,8]", "param %b: f32[8,4]", "Out=%y: f32[4,4]"}));
  EXPECT_ERROR(kNotFound, "annotates z", partition({{"z", Placement::Shard(0)}}));
  EXPECT_ERROR(kInvalidArgument, "dimension 2 of x", partition({{"x", Placement::Shard(2)}}));
}

TEST(PartitionPass, MicroBatchesAreSlicedFromTheBatchAndAccumulate) {
  ShardingSpecs specs;
  const AxisSharding axis{
      MicroBatchAxis(2), AxisSharding::Kind::kMicroBatch, {{"x", Placement::Shard(0)}}};
  EXPECT_TRUE(HasInOrder(
      Partition(ParseIr(kTwoLayers), PassOps(), axis, specs),
      {"feed %x: f32[4,8]", "take_part(X=%x) {parts=2, ring_id=-2} -> (Out=%x@shard: f32[2,8])",
       "mean(", "sum_micro_batches("}));
}

TEST(RecomputePass, RepeatsWhatLiesBetweenCheckpointsWhenBackwardNeedsIt) {
  const Program program = ParseIr(R"(feed %x: f32[4]  param %w: f32[4]
    elementwise_mul(X=%x, Y=%w) -> (Out=%a)  exp(X=%a) -> (Out=%b)  log(X=%b) -> (Out=%kept)  relu(X=%kept) -> (Out=%last)
    square(X=%last) -> (Out=%g) @backward
    elementwise_mul(X=%g, Y=%b) -> (Out=%h) @backward)");
  std::vector<bool> dropped(program.values.size());
  dropped[program.Find("a")] = dropped[program.Find("b")] = true;
  EXPECT_TRUE(HasInOrder(Rematerialize(program, PassOps(), dropped),
                         {"square(X=%last)", "(Out=%a@again: f32[4]) @backward @recomputed",
                          "exp(X=%a@again) -> (Out=%b@again: f32[4]) @backward @recomputed",
                          "elementwise_mul(X=%g, Y=%b@again) -> (Out=%h: f32[4]) @backward\n"}));
}

constexpr const char* kDataParallelStep =
    R"(feed %x: f32[2,3]  param %w: f32[3,3]  state %rate: f32[1]  state %v: f32[3,3]
  use_parameter(X=%w) -> (Out=%used)
  matmul_v2(X=%x, Y=%used) -> (Out=%y)
  matmul_v2(X=%y, Y=%used) {trans_y=true} -> (Out=%dx) @backward
  matmul_v2(X=%x, Y=%dx) {trans_x=true} -> (Out=%local) @backward
  use_parameter_grad(X=%w, Out@GRAD=%local) {groups=[0]} -> (X@GRAD=%w@GRAD) @backward
  momentum(Param=%w, Grad=%w@GRAD, LearningRate=%rate, Velocity=%v) -> (ParamOut=%w#1, VelocityOut=%v#1) @optimize
  store %w#1  store %v#1)";

TEST(FsdpPass, WithoutShardingItAllReducesTheGradient) {
  ShardingSpecs specs;
  EXPECT_EQ(OpNames(ShardParameters(ParseIr(kDataParallelStep), PassOps(), {}, specs)),
            "matmul_v2 matmul_v2 matmul_v2 c_allreduce_sum momentum");
}

TEST(FsdpPass, ShardsFlatPaddedStateAndUnshardsItAgainForBackward) {
  ShardingSpecs specs = {{"w", {{3, 3}}}};
  ParallelPlan plan{.parameter_sharding = {{{"dp", 2, 0}}}};
  Program program = ShardParameters(ParseIr(kDataParallelStep), PassOps(), plan, specs);
  EXPECT_TRUE(HasInOrder(program, {"param %w: f32[5]", "state %v: f32[5]",
                                   "c_allgather(X=[%w]) {nranks=2}", "Out=%used: f32[3,3]", "pad(",
                                   "c_reducescatter(", "Out=[%w@GRAD: f32[5]]", "momentum("}));
  EXPECT_EQ(specs["w"].shards, (std::vector{DimShard{DimShard::kFlat, 0, 2, 5}}));

  EXPECT_EQ(ToText(ReshardAfterForward(program, PassOps(), plan)), ToText(program));
  plan.parameter_sharding[0].reshards_after_forward = true;
  EXPECT_TRUE(HasInOrder(ReshardAfterForward(program, PassOps(), plan),
                         {"Out=%y", "c_allgather(X=[%w])", "matmul_v2(X=%y, Y=%used@again)"}));

  MarkOffloaded(program, Offload::kOptimizer);
  for (const State& state : program.state) EXPECT_EQ(state.on_host, state.name == "v");
}

TEST(PrefetchPass, StartsEachAllGatherOneChunkAhead) {
  EXPECT_TRUE(HasInOrder(
      Prefetch(ParseIr(R"(feed %x: f32[2]  param %a: f32[1]  param %b: f32[1]  param %c: f32[1]
    c_allgather(X=[%a]) {nranks=2} -> (Out=[%A])  elementwise_mul(X=%x, Y=%A) -> (Out=%p)
    c_allgather(X=[%b]) {nranks=2} -> (Out=[%B])  elementwise_mul(X=%p, Y=%B) -> (Out=%q)
    c_allgather(X=[%c]) {nranks=2} -> (Out=[%C])  elementwise_mul(X=%q, Y=%C) -> (Out=%r))")),
      {"X=[%a]", "X=[%b]", "Y=%A", "X=[%c]", "Y=%B", "Y=%C"}));
}

TEST(ExpandReshardsPass, TransposesAroundACollectiveUnlessTheDimensionIsOutermost) {
  const auto expanded = [](const std::string& op) {
    return OpNames(ExpandReshards(ParseIr("feed %x: f32[4,6] " + op + " -> (Out=%y)"), PassOps()));
  };
  EXPECT_EQ(expanded("all_gather_dim(X=%x) {parts=2, join=0}"), "reshape2 c_allgather reshape2");
  EXPECT_EQ(expanded("all_gather_dim(X=%x) {parts=2, join=1}"),
            "reshape2 c_allgather reshape2 transpose2 reshape2");
  EXPECT_EQ(expanded("reduce_scatter_dim(X=%x) {parts=2, split=1}"),
            "reshape2 transpose2 reshape2 c_reducescatter reshape2");
}

constexpr const char* kStagedStep = R"(feed %x: f32[2,2]
  exp(X=%x) -> (Out=%a) @stage(0)
  log(X=%a) -> (Out=%b) @stage(1)
  abs(X=%b) -> (Out=%da) @backward @stage(1)
  matmul_v2(X=%b, Y=%b) -> (Out=%late) @backward @stage(1)
  sqrt(X=%da) -> (Out=%early) @backward @stage(0)
  sum(X=[%early, %late]) -> (Out=%tied) @optimize)";

TEST(SplitPipelinePass, AddsTransfersAndAllReducesWhatSeveralRanksAddUp) {
  const PipelinePrograms split = SplitPipeline(ParseIr(kStagedStep), PassOps(), {0, 1}, 7);
  EXPECT_EQ(OpNames(split.programs[0]), "exp send_recv send_recv sqrt sum c_allreduce_sum");
  EXPECT_TRUE(HasInOrder(split.programs[0], {"send_recv(X=[%a]) {peer=1, ring_id=7}",
                                             "Out=[%da: f32[2,2]]) @backward", "sum(X=[%early])"}));
  EXPECT_EQ(OpNames(split.programs[1]),
            "send_recv log abs matmul_v2 send_recv sum c_allreduce_sum");
  EXPECT_TRUE(HasInOrder(SplitPipeline(ParseIr(kStagedStep), PassOps(), {1, 0}, 7).programs[0],
                         {"peer=1", "log(X=%a)"}));
}

TEST(UnrollPass, FollowsTheActionsAndJoinsASendWithTheReceiveAfterIt) {
  using enum Action::Kind;
  const Program last = SplitPipeline(ParseIr(kStagedStep), PassOps(), {0, 1}, 0).programs[1];
  const Program step = Unroll(last, PassOps(), OneForwardOneBackward(1, 2, 2));
  EXPECT_EQ(
      OpNames(step),
      "send_recv log abs matmul_v2 send_recv log abs matmul_v2 send_recv sum c_allreduce_sum");
  EXPECT_TRUE(HasInOrder(step, {"send_recv(X=[%da@micro0])", "Out=[%a: f32[2,2]]"}));
  EXPECT_EQ(step.values[step.Find("b@micro0")].copy_of, step.Find("b"));

  Schedule split = {{kReceiveForward, 1},
                    {kForward, 1},
                    {kBackwardInput, 1},
                    {kSendBackward, 1},
                    {kBackwardWeight, 1}};
  EXPECT_EQ(OpNames(Unroll(last, PassOps(), split)),
            "send_recv log abs send_recv matmul_v2 sum c_allreduce_sum");
  split.pop_back();
  EXPECT_ERROR(kInvalidArgument, "runs op matmul_v2 of stage 1 for 0 of its 1",
               Unroll(last, PassOps(), split));
  split.push_back({kBackwardWeight, 1, 1});
  EXPECT_ERROR(kInvalidArgument, "out of order", Unroll(last, PassOps(), split));
}

}  // namespace

}  // namespace shakedown

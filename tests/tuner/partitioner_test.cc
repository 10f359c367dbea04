#include <algorithm>

#include "tests/support/assertions.h"
#include "tests/support/plan_checker.h"
#include "tests/support/runner.h"
#include "tuner/models/model.h"
#include "tuner/strategy/partitioner.h"
#include "tuner/strategy/strategy.h"

namespace shakedown {
namespace {

constexpr Placement kRows{Placement::Kind::kSplit, 0};

PartitionedProgram Halve(const std::string& text) {
  return Partition(Parse(text), Ops(), {7, 2}, {{"x", kRows}});
}

TEST(Partitioner, ReducesASumOfPartialSumsOnceAndAveragesAMean) {
  const PartitionedProgram halved =
      Halve(R"(feed %x: f32[4,3]  param %w: f32[3,3]  state %rate: f32[1]
      reshape2(X=%x) {shape=[4,1,3]} -> (Out=%tall)
      mean(X=%tall) -> (Out=%loss)
      matmul_v2(X=%x, Y=%x) {trans_x=true} -> (Out=%a) @backward
      sum(X=[%a, %a]) -> (Out=%g) @backward
      sgd(Param=%w, Grad=%g, LearningRate=%rate) -> (ParamOut=%w#1) @optimize
      store %w#1
      output %loss)");
  EXPECT_EQ(ToText(halved.program), R"(feed %x: f32[2,3]
param %w: f32[3,3]
state %rate: f32[1]
reshape2(X=%x) {shape=[2,1,3]} -> (Out=%tall: f32[2,1,3])
mean(X=%tall) -> (Out=%loss: f32[])
scale(X=%loss) {scale=0.5} -> (Out=%loss#1: f32[])
matmul_v2(X=%x, Y=%x) {trans_x=true} -> (Out=%a: f32[3,3]) @backward
sum(X=[%a, %a]) -> (Out=%g: f32[3,3]) @backward
c_allreduce_sum(X=%g) {ring_id=7} -> (Out=%g#1: f32[3,3]) @backward
sgd(Param=%w, Grad=%g#1, LearningRate=%rate) -> (ParamOut=%w#1: f32[3,3]) @optimize
c_allreduce_sum(X=%loss#1) {ring_id=7} -> (Out=%loss#2: f32[])
store %w#1
output %loss#2
)");
  EXPECT_EQ(halved.placements,
            (Placements{{"x", kRows}, {"tall", kRows}, {"a", {Placement::Kind::kPartial}}}));
}

TEST(Partitioner, RefusesWhatItCannotDivideCorrectly) {
  const std::string feed = "feed %x: f32[2,3]\n";
  EXPECT_ERROR(kUnimplemented, "op softmax (writes y): its input x would have to be gathered",
               Halve(feed + "softmax(X=%x) {axis=0} -> (Out=%y)"));
  EXPECT_ERROR(kUnimplemented, "its input w would have to be split",
               Halve(feed + "param %w: f32[2,3]  elementwise_add(X=%x, Y=%w) -> (Out=%y)"));
  EXPECT_ERROR(kUnimplemented, "does not keep its meaning",
               Halve(feed + "squeeze2(X=%x) -> (Out=%y)"));
  EXPECT_ERROR(kUnimplemented, "x would end up split", Halve(feed + "output %x"));
  EXPECT_ERROR(kInvalidArgument, "is 3, which is not divisible by 2", Halve("feed %x: f32[3]"));
}

TEST(Partitioner, ModelsGetOneAllReduceAParameterAndSoundPlans) {
  for (const char* name : {"mlp", "gpt2"}) {
    const TrainingModel model = BuildModel({name, 3, 32, 2, 16, 50, 0.1}, {.clip_norm = 1}, Ops());
    const Placements seeds = {{model.fields[0].name, kRows}, {model.fields[1].name, kRows}};
    const Program program = Partition(model.main, Ops(), {0, 4}, seeds).program;
    // And one for the loss.
    EXPECT_EQ(std::ranges::count_if(program.ops, [](const Op& op) { return op.def->collective; }),
              std::ranges::count_if(program.state, &State::is_parameter) + 1);
    for (const bool in_place : {true, false}) {
      EXPECT_EQ(FaultInPlan(PlanExecution(model.startup, program, Kernels(), in_place)), "");
    }
  }
}

TEST(Strategy, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(ParseStrategy("").dp, 1);
  EXPECT_EQ(ParseStrategy(" dp = 4 , tp=1, precision=fp32,").dp, 4);
  EXPECT_ERROR(kUnimplemented, "tp=2 is not supported", ParseStrategy("dp=2,tp=2"));
  EXPECT_ERROR(kInvalidArgument, "no strategy key 'pd'", ParseStrategy("pd=2"));
  EXPECT_ERROR(kInvalidArgument, "dp is given twice", ParseStrategy("dp=2,dp=4"));
  for (const char* text : {"dp=0", "dp=two", "dp=2.5", "dp=99999999999999999999", "dp", "dp="}) {
    EXPECT_ERROR(kInvalidArgument, "dp", ParseStrategy(text));
  }
}

}  // namespace
}  // namespace shakedown

#include "graph/passes/pass_manager.h"
#include "graph/passes/pattern.h"
#include "graph/passes/simplify.h"
#include "graph/verifier.h"
#include "tests/support/assertions.h"
#include "tests/support/random_program.h"
#include "tests/support/runner.h"

namespace shakedown {

namespace {

bool AnyOp(const Op& /*op*/) { return true; }

TEST(PassManager, ShowsEachResultAndNamesThePassThatBreaksTheProgram) {
  Strings seen;
  PassManager passes([&](const std::string& pass, const Program& program) {
    seen.push_back(fmt::format("{} {}", pass, program.ops.size()));
  });
  const Program program =
      Parse("feed %x: f32[2]  exp(X=%x) -> (Out=%dead)  relu(X=%x) -> (Out=%y)  output %y");
  passes.Add("dce", EliminateDeadCode);
  EXPECT_EQ(passes.Run(program).ops.size(), 1U);
  EXPECT_EQ(seen, Strings{"dce 1"});
  passes.Add("careless", [](Program broken) {
    broken.ops.clear();
    return broken;
  });
  EXPECT_ERROR(kInvalidArgument, "after the pass careless: y is read before it is written",
               passes.Run(program));
}

TEST(Simplify, DeadCodeGoesButCollectivesStateAndFeedsStay) {
  EXPECT_EQ(
      ToText(EliminateDeadCode(Parse(R"(feed %x: f32[2]  feed %unused: f32[2]  state %s: f32[2]
    exp(X=%x) -> (Out=%a)  log(X=%a) -> (Out=%b)
    c_allreduce_sum(X=[%x]) -> (Out=[%ignored])
    relu(X=%s) -> (Out=%s#1)  store %s#1)"))),
      R"(feed %x: f32[2]
feed %unused: f32[2]
state %s: f32[2]
c_allreduce_sum(X=[%x]) -> (Out=[%ignored: f32[2]])
relu(X=%s) -> (Out=%s#1: f32[2])
store %s#1
)");
}

TEST(Simplify, EqualOpsMergeUnlessTheyDifferInAnyWay) {
  const Program program = Parse(R"(feed %x: f32[2]
    exp(X=%x) -> (Out=%a)  exp(X=%x) -> (Out=%b)  log(X=%a) -> (Out=%c)  log(X=%b) -> (Out=%d)
    exp(X=%x) -> (Out=%later) @backward
    fill_constant() {shape=[2], value=0.0} -> (Out=%zero)  fill_constant() {shape=[2], value=-0.0} -> (Out=%minus)
    uniform_random() {shape=[2]} -> (Out=%r)  uniform_random() {shape=[2]} -> (Out=%q)
    sum(X=[%c, %d, %later, %zero, %minus, %r, %q]) -> (Out=%y)  output %y)");
  const Program merged = EliminateCommonSubexpressions(program, AnyOp);
  EXPECT_TRUE(Contains(ToText(merged), "sum(X=[%c, %c, %later, %zero, %minus, %r, %q])"));
  EXPECT_EQ(merged.ops.size(), program.ops.size() - 2);
  EXPECT_EQ(ToText(EliminateCommonSubexpressions(program, [](const Op&) { return false; })),
            ToText(program));
}

TEST(Simplify, RandomProgramsComputeWhatTheyDid) {
  size_t removed = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Program program = RandomProgram(seed).Build();
    const Program simpler = EliminateDeadCode(EliminateCommonSubexpressions(program, AnyOp));
    Verify(simpler);
    removed += program.ops.size() - simpler.ops.size();
    const auto two_steps = [](const Program& main) {
      Runner runner(main);
      const TensorType row{DType::kFloat32, {RandomProgram::kRow}};
      for (int i = 0; const char* name : {"p", "q", "r"})
        runner.SetState(name, RandomTensor(row, ++i));
      runner.Step({RandomTensor(row, 4)});
      return runner.Step({RandomTensor(row, 5)})[0].bytes;
    };
    EXPECT_TRUE(two_steps(simpler) == two_steps(program)) << seed;
  }
  EXPECT_GT(removed, 100U);
}

TEST(Patterns, FollowProducersAndBindOnlyOnAMatch) {
  const Program program = Parse(R"(feed %k: f32[2,1,3]
    expand_v2(X=%k) {shape=[2,4,3]} -> (Out=%repeated)  reshape2(X=%repeated) {shape=[8,3]} -> (Out=%keys)
    sum(X=[%keys, %keys]) -> (Out=%y))");
  const UseDef chains(program);
  EXPECT_EQ(chains.Producer(program.Find("k")), nullptr);
  EXPECT_EQ(chains.Users(program.Find("keys")), std::vector{&program.ops[2]});

  ValueId source = kNoValue;
  const auto repeat = [&] {
    return Pattern::ResultOf(Trait::kBroadcast).WithInput("X", Pattern::AnyValue().BindTo(source));
  };
  EXPECT_FALSE(repeat().Match(chains, program.Find("keys")));
  EXPECT_FALSE(repeat()
                   .WithInput("X", Pattern::ResultOf(Trait::kCast))
                   .Match(chains, program.Find("repeated")));
  EXPECT_EQ(source, kNoValue);
  EXPECT_TRUE(repeat().ThroughViews().Match(chains, program.Find("keys")));
  EXPECT_EQ(source, program.Find("k"));
}

TEST(Traits, AgreeWithTheRestOfEachDefinition) {
  for (const auto& [name, def] : Ops().all()) {
    const Traits& traits = def.traits;
    EXPECT_EQ(traits.Has(Trait::kContraction), def.precision == Precision::kLow) << name;
    EXPECT_EQ(traits.Has(Trait::kOptimizerUpdate), FindSlot(def.inputs, "Param") >= 0) << name;
    EXPECT_EQ(traits.Has(Trait::kAttention), FindSlot(def.inputs, "Q") >= 0) << name;
    EXPECT_EQ(traits.Has(Trait::kCollective) || traits.Has(Trait::kLocalShard),
              def.defaults.contains("ring_id"))
        << name;
    // Passes must not look through the view that carries a tensor's true lengths.
    EXPECT_TRUE(!def.view || traits.Has(Trait::kDataMovement) != traits.Has(Trait::kBoundedShape))
        << name;
  }
}

}  // namespace

}  // namespace shakedown

#include "tuner/import/paddle/import_rules.h"

#include <algorithm>
#include <cmath>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

// One block, with `declared` and whatever else the ops name.
ProgramDesc SavedWith(std::vector<VarDesc> declared, std::vector<OpDesc> ops) {
  for (const OpDesc& op : ops) {
    for (const auto& [slot, names] : op.outputs) {
      for (const std::string& name : names) {
        if (std::ranges::count(declared, name, &VarDesc::name) == 0)
          declared.push_back({name, Code(DType::kFloat32)});
      }
    }
  }
  return {{{.vars = std::move(declared), .ops = std::move(ops)}}};
}

VarDesc Fed(std::string name, Shape dims, DType dtype = DType::kFloat32) {
  return {std::move(name), Code(dtype), std::move(dims)};
}

OpDesc FromTo(std::string type, std::string in, std::string out, Attributes attributes = {}) {
  return {std::move(type),
          {{"X", {std::move(in)}}},
          {{"Out", {std::move(out)}}},
          std::move(attributes)};
}

OpDesc InLowerCase(std::string type, std::string out, Attributes attributes) {
  return {std::move(type), {{"x", {"x"}}}, {{"out", {std::move(out)}}}, std::move(attributes)};
}

TEST(OpImport, CollectivesOfBothVersionsGiveWhatTheirNamesSay) {
  const ProgramDesc desc = SavedWith(
      {Fed("x", {2, 2})},
      {InLowerCase("all_reduce", "sum", {}), InLowerCase("all_reduce", "max", {{"reduce_type", 1}}),
       InLowerCase("all_reduce", "min", {{"reduce_type", 2}}),
       InLowerCase("all_reduce", "mean", {{"reduce_type", 4}}),
       InLowerCase("broadcast", "second", {{"root", 1}}),
       InLowerCase("all_gather", "rows", {{"nranks", 2}}),
       FromTo("c_concat", "x", "columns", {{"nranks", 2}}),
       FromTo("c_split", "columns", "right", {{"nranks", 2}, {"rank", 1}}),
       FromTo("c_identity", "x", "own")});
  const Program program =
      Import(desc, Ops(),
             {.outputs = {"sum", "max", "min", "mean", "second", "rows", "columns", "right", "own"},
              .group_sizes = {{0, 2}}});
  const std::vector<std::vector<double>> given = {{1, 2, 3, 4}, {9, 0, 7, 2}};
  OnRanks(2, [&](int rank, const Resources& resources) {
    const Tensors out =
        Runner(program, {.resources = resources}).Step({Floats({2, 2}, given[rank])});
    const std::vector<std::vector<double>> expected = {{10, 2, 10, 6},
                                                       {9, 2, 7, 4},
                                                       {1, 0, 3, 2},
                                                       {5, 1, 5, 3},
                                                       given[1],
                                                       {1, 2, 3, 4, 9, 0, 7, 2},
                                                       {1, 2, 9, 0, 3, 4, 7, 2},
                                                       given[1],
                                                       given[rank]};
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(Numbers(out[i]), expected[i]) << i;
  });
}

TEST(OpImport, ASizeFromAnInputIsPlannedFromItsSavedValuesAndCheckedInTheStep) {
  const ProgramDesc desc =
      SavedWith({Fed("height", {1}), Fed("zoom", {1})},
                {{"elementwise_div", {{"X", {"height"}}, {"Y", {"zoom"}}}, {{"Out", {"real"}}}},
                 FromTo("cast", "real", "size", {{"out_dtype", Code(DType::kInt32)}}),
                 {"fill_constant",
                  {{"ShapeTensor", {"size"}}},
                  {{"Out", {"ones"}}},
                  {{"value", 1.0}, {"dtype", Code(DType::kFloat32)}}},
                 FromTo("reduce_sum", "ones", "count", {{"reduce_all", true}})});
  EXPECT_ERROR(kUnimplemented, "needs real values", Import(desc, Ops(), {.outputs = {"count"}}));
  const auto saved = [](const std::string& feed) {
    return feed == "height" ? std::pair(4.0, 10.0) : std::pair(0.5, 2.0);
  };
  const Program program = Import(desc, Ops(), {.outputs = {"count"}, .extremes_of_feed = saved});
  const auto count = [&](double height, double zoom) {
    return Numbers(Runner(program).Step({Floats({1}, {height}), Floats({1}, {zoom})})[0])[0];
  };
  EXPECT_EQ(count(6, 2), 3);
  EXPECT_EQ(count(10, 0.5), 20);
  EXPECT_ERROR(kOutOfRange, "over what the saved data gave", count(21, 1));
}

TEST(OpImport, AnAssertionFailsInABranchThatGivesNothing) {
  ProgramDesc desc = SavedWith(
      {Fed("runs", {1}, DType::kBool), Fed("holds", {1}, DType::kBool)},
      {{"conditional_block", {{"Cond", {"runs"}}}, {}, {{"is_scalar_condition", true}}, {}, 1}});
  desc.blocks.push_back({.parent = 0, .ops = {{"assert", {{"Cond", {"holds"}}}}}});
  const Program program = Import(desc, Ops());
  const auto step = [&](double runs, double holds) {
    return Runner(program).Step(
        {Tensor({DType::kBool, {1}}, {runs}), Tensor({DType::kBool, {1}}, {holds})});
  };
  EXPECT_NO_THROW(step(0, 0));
  EXPECT_NO_THROW(step(1, 1));
  EXPECT_ERROR(kOutOfRange, "an assertion of the program has failed", step(1, 0));
}

// Only Paddle's GPU wheels have this op.
TEST(OpImport, VarianceFollowsItsDefinition) {
  const ProgramDesc desc = SavedWith(
      {Fed("x", {2, 2})},
      {FromTo("var", "x", "rows", {{"axis", Ints{1}}, {"unbiased", true}, {"correction", 1.0}}),
       FromTo("var", "x", "all", {{"axis", Ints()}, {"unbiased", false}, {"correction", 0.0}})});
  const Tensors out = Runner(Import(desc, Ops(), {.outputs = {"rows", "all"}}))
                          .Step({Floats({2, 2}, {1, 3, 2, 6})});
  EXPECT_TRUE(Close(Numbers(out[0]), {2, 8}, 1e-6));
  EXPECT_TRUE(Close(Numbers(out[1]), {3.5}, 1e-6));
}

TEST(OpImport, AStackIsNotReadAsATensorArray) {
  const ProgramDesc desc =
      SavedWith({{"stack"}, {"array"}}, {{"tuple_push", {{"Stack", {"stack"}}, {"X", {"array"}}}},
                                         FromTo("tensor_array_to_tensor", "stack", "joined")});
  EXPECT_ERROR(kInvalidArgument, "stack is no tensor array", Import(desc, Ops()));
}

TEST(OpImport, CrossEntropyOverSplitClassesEqualsTheWholeOne) {
  const auto program = [](const std::string& type, int rank, int ranks) {
    const Attributes group = {{"nranks", ranks}, {"rank", rank}, {"ignore_index", 4}};
    const ProgramDesc desc = SavedWith(
        {Fed("all", {3, 5, 12}), Fed("label", {3, 5, 1}, DType::kInt64), Fed("seed", {3, 5, 1})},
        {FromTo("c_split", "all", "logits", group),
         {type,
          {{"Logits", {"logits"}}, {"Label", {"label"}}},
          {{"Loss", {"loss"}}, {"Softmax", {"softmax"}}},
          group},
         {type + "_grad",
          {{"Softmax", {"softmax"}}, {"Label", {"label"}}, {"Loss@GRAD", {"seed"}}},
          {{"Logits@GRAD", {"part"}}},
          group},
         FromTo(ranks > 1 ? "c_concat" : "assign", "part", "gradient", group)});
    return Import(desc, Ops(), {.outputs = {"loss", "gradient"}});
  };
  const Tensors feeds = {RandomTensor({DType::kFloat32, {3, 5, 12}}, 1, -4, 4),
                         RandomTensor({DType::kInt64, {3, 5, 1}}, 2, 0, 12),
                         RandomTensor({DType::kFloat32, {3, 5, 1}}, 3)};
  const Tensors whole = Runner(program("softmax_with_cross_entropy", 0, 1)).Step(feeds);
  OnRanks(3, [&](int rank, const Resources& resources) {
    const Tensors split =
        Runner(program("c_softmax_with_cross_entropy", rank, 3), {.resources = resources})
            .Step(feeds);
    for (const int i : {0, 1}) EXPECT_TRUE(Close(Numbers(split[i]), Numbers(whole[i]), 1e-5)) << i;
  });
}

TEST(OpImport, DropoutsThatShareASeedDrawOneMaskInEachStep) {
  const auto dropout = [](const char* seed, const std::string& out) {
    return OpDesc{"dropout", {{"X", {"x"}}, {"Seed", {seed}}}, {{"Out", {out}}}};
  };
  const ProgramDesc desc = SavedWith({Fed("x", {200})}, {{"seed", {}, {{"Out", {"s"}}}},
                                                         dropout("s", "first"),
                                                         {"seed", {}, {{"Out", {"t"}}}},
                                                         dropout("t", "other"),
                                                         dropout("s", "again")});
  Runner runner(Import(desc, Ops(), {.outputs = {"first", "other", "again"}}));
  const Tensors feeds = {RandomTensor({DType::kFloat32, {200}}, 0)};
  const Tensors out = runner.Step(feeds);
  EXPECT_EQ(Numbers(out[2]), Numbers(out[0]));
  EXPECT_NE(Numbers(out[1]), Numbers(out[0]));
  EXPECT_NE(Numbers(runner.Step(feeds)[0]), Numbers(out[0]));
}

TEST(OpImport, ClipByNormShortensOnlyWhatIsTooLong) {
  Runner runner(
      Import(SavedWith({Fed("x", {2})}, {FromTo("clip_by_norm", "x", "y", {{"max_norm", 2.0}})}),
             Ops(), {.outputs = {"y"}}));
  EXPECT_TRUE(Close(Numbers(runner.Step({Floats({2}, {3, -4})})[0]), {1.2, -1.6}, 1e-6));
  EXPECT_TRUE(Close(Numbers(runner.Step({Floats({2}, {1, -1})})[0]), {1, -1}, 0));
}

TEST(OpImport, AMasterCopyKeepsStepsThatSixteenBitsWouldLose) {
  const ProgramDesc desc = SavedWith({{"w", Code(DType::kFloat16), {1}, 0, true},
                                      {"master", Code(DType::kFloat32), {1}, 0, true},
                                      Fed("g", {1}, DType::kFloat16),
                                      Fed("rate", {})},
                                     {{"sgd",
                                       {{"Param", {"w"}},
                                        {"MasterParam", {"master"}},
                                        {"Grad", {"g"}},
                                        {"LearningRate", {"rate"}}},
                                       {{"ParamOut", {"w"}}, {"MasterParamOut", {"master"}}},
                                       {{"multi_precision", true}}}});
  Runner runner(Import(desc, Ops()));
  runner.SetState("master", Floats({1}, {4096}));
  for (int step = 0; step < 8; ++step)
    runner.Step({Tensor({DType::kFloat16, {1}}, {1}), Floats({}, {0.5})});
  EXPECT_EQ(Numbers(runner.executor().ReadState("w"))[0], 4092);
}

TEST(OpImport, AnOpOnAFusedVariableWritesEveryMember) {
  const OpDesc fuse{"coalesce_tensor",
                    {{"Input", {"a", "b"}}},
                    {{"Output", {"a", "b"}}, {"FusedOutput", {"both"}}}};
  const auto with = [&](const OpDesc& op) {
    return SavedWith({Fed("x", {2})}, {fuse, FromTo("relu", "x", "a"), FromTo("abs", "x", "b"),
                                       FromTo("nop", "a", "both"), op});
  };
  const ProgramDesc desc = with(FromTo("scale", "both", "both", {{"scale", 3.0}}));
  EXPECT_EQ(FindFeeds(desc, Ops()).size(), 1U);
  const Tensors out =
      Runner(Import(desc, Ops(), {.outputs = {"a", "b"}})).Step({Floats({2}, {-1, 2})});
  EXPECT_EQ(Numbers(out[0]), (std::vector<double>{0, 6}));
  EXPECT_EQ(Numbers(out[1]), (std::vector<double>{3, 6}));
  EXPECT_ERROR(kUnimplemented, "op mean is not supported on a variable that coalesce_tensor",
               Import(with(FromTo("mean", "both", "y")), Ops()));
}

TEST(OpImport, RefusesByName) {
  const auto import = [](const OpDesc& op) {
    return Import(SavedWith({Fed("x", {2})}, {op}), Ops());
  };
  EXPECT_ERROR(kUnimplemented, "reduce_type=3",
               import(InLowerCase("reduce", "y", {{"reduce_type", 3}})));
  EXPECT_ERROR(kNotFound, "no process group with ring id 7",
               import(FromTo("c_allreduce_avg", "x", "y", {{"ring_id", 7}})));
  EXPECT_ERROR(kUnimplemented, "out_shape [-1,2] is not known",
               import(FromTo("recv_v2", "y", "y", {{"out_shape", Ints{-1, 2}}})));
  EXPECT_ERROR(kInvalidArgument, "axes, starts, ends and steps must be equally long",
               import({"set_value",
                       {{"Input", {"x"}}},
                       {{"Out", {"x"}}},
                       {{"axes", Ints{0}}, {"values", Reals{1}}}}));
}

// Whatever a damaged file leaves out, a rule ends in an error of the input's.
TEST(OpImport, OpsWithoutTheirSlotsAreRefused) {
  for (const std::string& type : RewrittenOps()) {
    try {
      Import(SavedWith({Fed("x", {2})}, {{type, {{"Other", {"x"}}}, {{"Else", {"y"}}}}}), Ops());
      ADD_FAILURE() << type;
    } catch (const Error& error) {
      EXPECT_NE(error.type(), ErrorType::kFatal) << error.what();
    }
  }
}

TEST(LossScaling, AnOverflowInAnyGradientClearsThemAll) {
  const Program program = Parse(R"(feed %a: f16[3]  feed %b: f16[40001]  feed %scale: f32[1]
      fill_constant() {shape=[1], dtype=2} -> (Out=%zero)
      check_finite_and_unscale(X=[%a, %b], Scale=%scale) -> (Out=[%c, %d], FoundInfinite=%found)
      update_loss_scaling(X=[%c, %d], FoundInfinite=%found, PrevLossScaling=%scale,
          InGoodSteps=%zero, InBadSteps=%zero) {decr_every_n_nan_or_inf=1}
          -> (Out=[%e, %f], LossScaling=%next)
      output [%e, %f, %next])");
  Runner runner(program);
  for (const double last : {8.0, double{INFINITY}, double{NAN}}) {
    std::vector<double> many(40001, 2);
    many.back() = last;
    const Tensors out = runner.Step({Tensor({DType::kFloat16, {3}}, {4, 4, 4}),
                                     Tensor({DType::kFloat16, {40001}}, many), Floats({1}, {4})});
    const bool finite = std::isfinite(last);
    EXPECT_EQ(Numbers(out[0]).front(), finite ? 1 : 0);
    EXPECT_EQ(Numbers(out[1]).back(), finite ? 2 : 0);
    EXPECT_EQ(Numbers(out[2]).front(), finite ? 4 : 2);
  }
}

}  // namespace
}  // namespace shakedown

#include <random>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

VarDesc Var(std::string name, Shape dims = {}, bool persistable = false,
            DType dtype = DType::kFloat32) {
  return {std::move(name), Code(dtype), std::move(dims), 0, persistable};
}

OpDesc Unary(std::string type, std::string in, std::string out, Attributes attributes = {}) {
  return {std::move(type),
          {{"X", {std::move(in)}}},
          {{"Out", {std::move(out)}}},
          std::move(attributes)};
}

// By way of the bytes, as a file would come.
Program Load(const ProgramDesc& desc, const ImportOptions& options = {}) {
  return Import(ParseProgramDesc(Serialize(desc)), Ops(), options);
}

TEST(Import, MakesEachWriteANewValueAndDropsReaders) {
  const ProgramDesc desc{
      {{.vars = {Var("x", {-1, 2}), Var("w", {2}, true), Var("unused", {1})},
        .ops = {{.type = "create_py_reader"},
                {.type = "read", .outputs = {{"Out", {"x", "unused"}}}},
                Unary("scale", "w", "w", {{"scale", 2}, {"use_mkldnn", true}}),
                Unary("relu", "x", "x"),
                Unary("scale", "w", "w", {{"bias_after_scale", 0}, {"op_role", 2}}),
                {.type = "fetch", .inputs = {{"X", {"x"}}}}}}}};
  ASSERT_EQ(FindFeeds(desc, Ops()).size(), 1U);
  EXPECT_EQ(FindFeeds(desc, Ops())[0].name, "x");
  EXPECT_EQ(ToText(Load(desc, {.feed_shapes = {{"x", {3, 2}}, {"absent", {1}}}})),
            R"(feed %x: f32[3,2]
state %w: f32[2]
scale(X=%w) {scale=2} -> (Out=%w#1: f32[2])
relu(X=%x) -> (Out=%x#1: f32[3,2])
scale(X=%w#1) {bias_after_scale=false} -> (Out=%w#2: f32[2]) @optimize
store %w#2
output %x#1
)");
}

TEST(Import, RefusesWhatOnlyADamagedFileHas) {
  const auto load = [](const OpDesc& last, bool keeps_shape = false) {
    const OpDesc reshape{
        "reshape2", {{"X", {"x"}}}, {{"Out", {"y"}}, {"XShape", {"s"}}}, {{"shape", Ints{-1}}}};
    Load({{{.vars = {Var("x", {1 << 21, 2}, true), Var("y"), Var("s", {}, keeps_shape), Var("g")},
            .ops = {reshape, last}}}});
  };
  EXPECT_ERROR(kInvalidArgument, "holds no data", load(Unary("relu", "y", "g"), true));
  EXPECT_ERROR(kInvalidArgument, "holds no data",
               load({"pad_grad", {{"Out@GRAD", {"s"}}}, {{"X@GRAD", {"g"}}}}));
  EXPECT_ERROR(kInvalidArgument, "past the limit",
               load({"stack_grad", {{"Y@GRAD", {"x"}}}, {{"X@GRAD", {"g"}}}}));
  EXPECT_ERROR(kInvalidArgument, "has no axis 1",
               load({"concat_grad",
                     {{"X", {"y"}}, {"Out@GRAD", {"x"}}},
                     {{"X@GRAD", {"g"}}},
                     {{"axis", 1}}}));
}

TEST(Import, ASubBlockYieldsWhatItWritesOutside) {
  const OpDesc block{.type = "conditional_block",
                     .inputs = {{"Cond", {"c"}}},
                     .attributes = {{"is_scalar_condition", true}},
                     .sub_block = 1};
  const ProgramDesc desc{
      {{.vars = {Var("c", {1}, false, DType::kBool), Var("w", {1}, true), Var("t")},
        .ops = {block}},
       {0,
        {Var("local")},
        {Unary("exp", "w", "local"), Unary("relu", "local", "w"), Unary("relu", "w", "t")}},
       // No op runs this block, so its ops do not matter.
       {0, {}, {{.type = "gru"}}}}};
  Runner runner(Load(desc, {.outputs = {"t"}}));
  runner.SetState("w", Floats({1}, {0}));
  const auto step = [&](double flag) {
    return runner.Step({Tensor({DType::kBool, {1}}, {flag})})[0].At(0);
  };
  EXPECT_EQ(step(1), 1);
  EXPECT_EQ(step(0), 0);
  EXPECT_EQ(runner.executor().ReadState("w").At(0), 1);
}

TEST(Import, ExpandsGradientOpsThatHaveNoKernel) {
  const ProgramDesc desc{
      {{.vars = {Var("x", {2, 3}), Var("b", {2}), Var("dz", {6}), Var("y"), Var("z"), Var("shape"),
                 Var("dy"), Var("db")},
        .ops = {
            {"elementwise_add", {{"X", {"x"}}, {"Y", {"b"}}}, {{"Out", {"y"}}}, {{"axis", 0}}},
            {"reshape2",
             {{"X", {"y"}}},
             {{"Out", {"z"}}, {"XShape", {"shape"}}},
             {{"shape", Ints{-1}}}},
            {"reshape2_grad", {{"XShape", {"shape"}}, {"Out@GRAD", {"dz"}}}, {{"X@GRAD", {"dy"}}}},
            {"elementwise_add_grad",
             {{"X", {"x"}}, {"Y", {"b"}}, {"Out@GRAD", {"dy"}}},
             {{"X@GRAD", {""}}, {"Y@GRAD", {"db"}}},
             {{"axis", 0}}}}}}};
  const HostTensor numbers = Floats({6}, {1, 2, 3, 4, 5, 6});
  const Tensors out = Runner(Load(desc, {.outputs = {"db"}}))
                          .Step({Floats({2, 3}, Numbers(numbers)), Floats({2}, {0, 0}), numbers});
  EXPECT_EQ(Numbers(out[0]), (std::vector<double>{6, 15}));
}

TEST(Import, FoldsShapeArithmetic) {
  const std::string start = R"(feed %x: f32[2,3,4]  feed %given: i32[1]
      shape(Input=%x) -> (Out=%dims)
      slice(Input=%dims) {axes=[0], starts=[-1], ends=[3]} -> (Out=%last)
      fill_constant() {shape=[1], dtype=2, value=-1} -> (Out=%rest)
      concat(X=[%rest, %last]) -> (Out=%both))";
  const Program program = Parse(start + "reshape2(X=%x, Shape=%both) {shape=[24]} -> (Out=%y)");
  EXPECT_EQ(program.type(program.Find("y")).shape, (Shape{6, 4}));
  EXPECT_ERROR(kUnimplemented, "(given) is not known before the first step",
               Parse(start + "reshape2(X=%x, ShapeTensor=[%given, %last]) -> (Out=%y)"));
}

TEST(Import, RefusesByName) {
  const auto with = [](const OpDesc& op, const VarDesc& x = Var("x", {2})) {
    return Load({{{.vars = {x, Var("y")}, .ops = {op}}}});
  };
  EXPECT_ERROR(kUnimplemented, "unsupported ops: accuracy_grad, gru, lstm",
               Load({{{.ops = {{.type = "lstm"},
                               {.type = "accuracy_grad"},
                               {.type = "gru"},
                               {.type = "lstm"}}}}}));
  EXPECT_ERROR(kNotFound, "no variable z", with(Unary("relu", "z", "y")));
  EXPECT_ERROR(kUnimplemented, "input Residual is not supported",
               with({"scale", {{"X", {"x"}}, {"Residual", {"x"}}}, {{"Out", {"y"}}}}));
  EXPECT_ERROR(kUnimplemented, "threshold=5 is not supported",
               with(Unary("hard_swish", "x", "y", {{"threshold", 5.0}})));
  EXPECT_ERROR(kUnimplemented, "variable-length (LoD)",
               with(Unary("relu", "x", "y"), {"x", 5, {2}, 1}));
  EXPECT_ERROR(kInvalidArgument, "which writes y: variable x: shape [-1]",
               with(Unary("relu", "x", "y"), Var("x", {-1})));
  EXPECT_ERROR(kInvalidArgument, "block 0 is run by more than one op",
               with({.type = "conditional_block", .sub_block = 0}));
  EXPECT_ERROR(kInvalidArgument, "not a Paddle ProgramDesc", ParseProgramDesc("some text"));
}

TEST(Import, DamagedProgramsAreRefusedOrStillValid) {
  const std::string bytes =
      Serialize(Export(Parse(R"(feed %x: f32[2,4]  param %w: f32[4,4]  state %on: bool[1]
      matmul_v2(X=%x, Y=%w) -> (Out=%y)
      slice(Input=%y) {axes=[1], starts=[1], ends=[3]} -> (Out=%part)
      if %on { scale(X=%w) {scale=0.5} -> (Out=%half)  yield %half } else %w -> %w#1
      store %w#1)")));
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = bytes;
    damaged[random() % bytes.size()] = static_cast<char>(random());
    try {
      PlanExecution({}, Import(ParseProgramDesc(damaged), Ops()), Kernels());
    } catch (const Error& error) {
      EXPECT_NE(error.type(), ErrorType::kFatal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Import, ReadsAndRewritesResNet50) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const ProgramDesc desc =
      ParseProgramDesc(ReadFile(SharedPrograms() / "resnet50_train/trainer_0_main_program.desc"));
  EXPECT_EQ(ReachableOps(desc).size(), 904U);
  EXPECT_EQ(FindLoss(desc), "mean_0.tmp_0");
  const ImportOptions options{{{"feed_image", {2, 3, 224, 224}}, {"feed_label", {2, 1}}}};
  const std::string text = ToText(Import(desc, Ops(), options));
  EXPECT_EQ(ToText(Load(desc, options)), text);
  EXPECT_EQ(ToText(Parse(text)), text);
}

TEST(WeightFile, HoldsRecordsBackToBackAndNoticesTruncation) {
  const HostTensor second = Tensor({DType::kInt64, {}}, {7});
  const std::string first = SerializeWeight(Floats({2, 1}, {1, 2}));
  const std::string bytes = first + SerializeWeight(second);
  const std::vector<WeightRecord> records = ParseWeights(bytes);
  ASSERT_EQ(records.size(), 2U);
  EXPECT_EQ(records[1].type, second.type);
  EXPECT_TRUE(std::ranges::equal(records[1].data, second.bytes));
  for (size_t size = first.size() + 1; size < bytes.size(); ++size) {
    EXPECT_ERROR(kInvalidArgument, "cut short", ParseWeights(bytes.substr(0, size)));
  }
}

TEST(WeightFile, WritesTheBytesThatPaddleWrote) {
  SKIP_WITHOUT_SHARED_PROGRAMS();
  const std::string bytes = ReadFile(SharedPrograms() / "mnist_conv/conv2d_0.w_0");
  const WeightRecord record = ParseWeights(bytes).at(0);
  HostTensor tensor(record.type);
  std::ranges::copy(record.data, tensor.bytes.begin());
  EXPECT_EQ(SerializeWeight(tensor), bytes);
}

}  // namespace
}  // namespace shakedown

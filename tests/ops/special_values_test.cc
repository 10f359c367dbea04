#include <algorithm>
#include <cmath>
#include <set>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

constexpr double kInfinity = HUGE_VAL;

std::vector<double> Apply(const std::string& op, const std::vector<double>& x,
                          const KernelRegistry& kernels) {
  const Program program =
      Parse(fmt::format("feed %x: f32[{}]\n{}(X=%x) -> (Out=%y)\noutput %y", x.size(), op));
  return Numbers(Runner(program, {.kernels = &kernels}).Step({Floats({std::ssize(x)}, x)})[0]);
}

TEST(SpecialValues, ElementaryFunctionsAreRightAtTheEndsOfTheirRange) {
  ForEachInstructionSet([](const std::string& name, const KernelRegistry& kernels) {
    SCOPED_TRACE(name);
    using List = std::vector<double>;
    EXPECT_EQ(Apply("exp", {200, kInfinity, -200, -kInfinity}, kernels),
              (List{kInfinity, kInfinity, 0, 0}));
    EXPECT_TRUE(
        Close(Apply("exp", {88.5, -87}, kernels), {std::exp(88.5), std::exp(-87)}, 1e-6, 0));
    EXPECT_EQ(Apply("log", {0, kInfinity}, kernels), (List{-kInfinity, kInfinity}));
    EXPECT_TRUE(std::isnan(Apply("log", {-1}, kernels)[0]));
    EXPECT_TRUE(
        Close(Apply("log", {0x1p-140, 3e38}, kernels), {std::log(0x1p-140), std::log(3e38)}, 1e-6));
    EXPECT_EQ(Apply("tanh", {1e30, -kInfinity}, kernels), (List{1, -1}));
    EXPECT_EQ(Apply("sigmoid", {500, -500}, kernels), (List{1, 0}));
    EXPECT_EQ(Apply("gelu", {0x1p70, -0x1p70}, kernels), (List{0x1p70, 0}));
    for (const char* op : {"exp", "tanh", "sigmoid", "swish", "gelu"})
      EXPECT_TRUE(std::isnan(Apply(op, {std::nan("")}, kernels)[0])) << op;
    EXPECT_EQ(Apply("softmax", {0x1p100, -kInfinity, 0}, kernels), (List{1, 0, 0}));
  });
}

TEST(SpecialValues, TheLargestOfBothInfinitiesIsInfinity) {
  Runner runner(Parse(R"(feed %x: f32[1,1,1,2]
      pool2d(X=%x) {pooling_type="max", global_pooling=true} -> (Out=%y)  output %y)"));
  EXPECT_EQ(Numbers(runner.Step({Floats({1, 1, 1, 2}, {kInfinity, -kInfinity})})[0])[0], kInfinity);
}

TEST(SpecialValues, ShortIntegersDoNotReachAKernelForFloats) {
  const Program sum = Parse("feed %x: i16[4,6]  reduce_sum(X=%x) {dim=[1]} -> (Out=%y)  output %y");
  EXPECT_ERROR(kUnimplemented, "reduce_sum", PlanExecution({}, sum, Kernels()));
}

// A diverged run must show in its loss, so no op may turn a NaN into a number.
TEST(SpecialValues, NoOpHidesANaN) {
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused) continue;
    const Program program = row.Build(Ops());
    const OpView op(program, program.ops.back());
    Tensors inputs = row.Inputs();
    // These select, so they may rightly leave the element out.
    const bool selects =
        std::set<std::string>{
            "slice",           "accuracy", "take_part",      "split_cross_entropy",
            "strided_slice",   "gather",   "gather_nd",      "index_select",
            "where",           "top_k_v2", "cross_entropy2", "region_pool",
            "matrix_nms_decay"}
            .contains(op.def().name) ||
        row.text.ends_with("{use_softmax=false}");
    // Zeroing the gradients after an overflow is its job.
    if (op.def().name == "update_loss_scaling") continue;
    if (inputs.empty() || inputs[0].type.dtype != DType::kFloat32 ||
        op.def().inputs[0].shape_only || !IsFloat(program.type(program.outputs[0]).dtype) ||
        op.Is(Trait::kCollective) || selects) {
      continue;
    }
    for (const size_t position :
         {size_t{0}, inputs[0].As<float>().size() > 1 ? size_t{1} : size_t{0}}) {
      inputs = row.Inputs();
      const bool strided = op.def().name == "conv2d" && position > 0;
      inputs[0].As<float>()[strided ? 0 : position] = std::nanf("");
      const std::vector<double> out = Numbers(Runner(program).Step(inputs)[0]);
      EXPECT_TRUE(std::ranges::any_of(out, [](double x) { return std::isnan(x); })) << row.text;
    }
  }
}

TEST(SpecialValues, IndicesOutOfRangeAreNamed) {
  const Program lookup =
      Parse("feed %ids: i64[2]  feed %w: f32[3,1]  lookup_table_v2(Ids=%ids, W=%w) -> (Out=%y)");
  for (const double id : {3, -1}) {
    EXPECT_ERROR(
        kOutOfRange, fmt::format("op lookup_table_v2 (writes y): element 1 of ids is {}", id),
        Runner(lookup).Step({Tensor({DType::kInt64, {2}}, {0, id}), Floats({3, 1}, {1, 2, 3})}));
  }
}

TEST(SpecialValues, IntegerDivisionNeverTraps) {
  const Program program = Parse(R"(feed %x: i32[1]  feed %y: i32[1]
      elementwise_mod(X=%x, Y=%y) -> (Out=%rest)  elementwise_div(X=%x, Y=%y) -> (Out=%ratio)
      output [%rest, %ratio])");
  const auto run = [&](double x, double y) {
    return Runner(program).Step(
        {Tensor({DType::kInt32, {1}}, {x}), Tensor({DType::kInt32, {1}}, {y})});
  };
  EXPECT_ERROR(kInvalidArgument, "division by zero", run(1, 0));
  EXPECT_EQ(run(INT32_MIN, -1)[0].At(0), 0);
  EXPECT_EQ(run(INT32_MIN, -1)[1].At(0), INT32_MIN);
}

}  // namespace
}  // namespace shakedown

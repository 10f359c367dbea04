// What the op table cannot show of the ops that saved models use.
#include <algorithm>
#include <cmath>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

using NumberList = std::vector<double>;

NumberList OutputOf(const std::string& text, const Tensors& feeds = {}) {
  return Numbers(Runner(Parse(text + " output %y")).Step(feeds)[0]);
}

HostTensor Ids(const Shape& shape, const NumberList& numbers) {
  return Tensor({DType::kInt64, shape}, numbers);
}

// What is worked out before step 0 must be what the kernels then compute.
TEST(ModelOps, ShapeArithmeticFoldsToWhatItComputes) {
  const std::string start = R"(feed %x: f32[2,3,8,5]  shape(Input=%x) -> (Out=%s)
      assign_value() {shape=[1], dtype=2, int32_values=[3]} -> (Out=%n)
      assign_value() {shape=[2], dtype=2, int32_values=[2,-1]} -> (Out=%places) )";
  const std::vector<std::pair<std::string, Shape>> cases = {
      {"elementwise_add(X=%s, Y=%n) -> (Out=%r)", {5, 6, 11, 8}},
      {"elementwise_mul(X=%n, Y=%s) -> (Out=%r)", {6, 9, 24, 15}},
      {"elementwise_max(X=%s, Y=%n) -> (Out=%m)  elementwise_floordiv(X=%m, Y=%n) -> (Out=%r)",
       {1, 1, 2, 1}},
      {"scale(X=%s) {scale=2.0, bias=-1.0} -> (Out=%r)", {3, 5, 15, 9}},
      {R"(cast(X=%s) {out_dtype=5} -> (Out=%f)  scale(X=%f) {scale=0.75} -> (Out=%g)
          cast(X=%g) {out_dtype=3} -> (Out=%r))",
       {1, 2, 6, 3}},
      {"gather(X=%s, Index=%places) -> (Out=%r)", {8, 5}},
      {"strided_slice(Input=%s) {axes=[0], starts=[-1], ends=[-1], strides=[-2]} -> (Out=%r)",
       {5, 3}},
      {"reduce_prod(X=%s) -> (Out=%r)", {240}},
      {"size(Input=%x) -> (Out=%r)", {240}},
      {"unstack(X=%s) -> (Y=[%a, %b, %c, %d])  concat(X=[%d, %n, %a]) -> (Out=%r)", {5, 3, 2}},
      {"split(X=%s) {num=2} -> (Out=[%a, %r])", {8, 5}},
      {"range(End=%n) {start=1.0} -> (Out=%r)", {1, 2}},
  };
  for (const auto& [ops, shape] : cases) {
    const Program program =
        Parse(start + ops + " fill_constant(ShapeTensor=%r) -> (Out=%y)  output [%r, %y]");
    const Tensors outputs =
        Runner(program).Step({RandomTensor({DType::kFloat32, {2, 3, 8, 5}}, 0)});
    EXPECT_EQ(Numbers(outputs[0]), NumberList(shape.begin(), shape.end())) << ops;
    EXPECT_EQ(outputs[1].type.shape, shape) << ops;
  }
}

TEST(ModelOps, ATensorInPlaceOfAnAttributeMustBeKnown) {
  EXPECT_EQ(OutputOf("feed %x: f32[2]  fill_constant() {shape=[1], value=0.5} -> (Out=%most)  "
                     "clip(X=%x, Max=%most) -> (Out=%y)",
                     {Floats({2}, {-3, 3})}),
            (NumberList{-3, 0.5}));
  EXPECT_ERROR(kUnimplemented, "input Max (most) is not known before the first step",
               Parse("feed %x: f32[2]  feed %most: f32[1]  clip(X=%x, Max=%most) -> (Out=%y)"));
  EXPECT_ERROR(kUnimplemented, "input End (n) is not known before the first step",
               Parse("feed %n: i64[1]  range(End=%n) -> (Out=%y)"));
}

TEST(ModelOps, AnAttributeMayBeAVariable) {
  ProgramDesc desc = Export(Parse(R"(feed %x: f32[2,3]
      assign_value() {shape=[1], dtype=3, int64_values=[1]} -> (Out=%axis)
      reduce_sum(X=%x) -> (Out=%y))"));
  for (OpDesc& op : desc.blocks[0].ops) {
    if (op.type == "reduce_sum") op.inputs["@dim"] = {"axis"};
  }
  const Program program = Import(desc, Ops(), {.outputs = {"y"}});
  EXPECT_EQ(Numbers(Runner(program).Step({Floats({2, 3}, {1, 2, 3, 4, 5, 6})})[0]),
            (NumberList{6, 15}));
}

TEST(ModelOps, RangeStopsBeforeItsEnd) {
  EXPECT_EQ(OutputOf("range() {start=7.0, end=-2.0, step=-3.0} -> (Out=%y)"),
            (NumberList{7, 4, 1}));
  EXPECT_EQ(OutputOf("range() {end=0.6, step=0.25, dtype=5} -> (Out=%y)"),
            (NumberList{0, 0.25, 0.5}));
}

TEST(ModelOps, TheOlderOneHotReplacesTheLastDimension) {
  const Program program =
      Parse("feed %x: i64[2,1]  one_hot(X=%x) {depth=3} -> (Out=%y)  output %y");
  const HostTensor hot = Runner(program).Step({Ids({2, 1}, {2, 0})})[0];
  EXPECT_EQ(hot.type.shape, (Shape{2, 3}));
  EXPECT_EQ(Numbers(hot), (NumberList{0, 0, 1, 1, 0, 0}));
}

TEST(ModelOps, TheOlderPad2dListsTheHeightFirst) {
  EXPECT_EQ(
      OutputOf(
          R"(feed %x: f32[1,1,2,2]  pad2d(X=%x) {paddings=[1,0,0,1], mode="edge"} -> (Out=%y))",
          {Floats({1, 1, 2, 2}, {1, 2, 3, 4})}),
      (NumberList{1, 2, 2, 1, 2, 2, 3, 4, 4}));
}

TEST(ModelOps, BadIndicesAndDivisorsAreNamed) {
  for (const char* op :
       {"gather(X=%x, Index=%ids) -> (Out=%y)", "one_hot_v2(X=%ids) {depth=2} -> (Out=%y)",
        "cross_entropy(X=%x, Label=%ids) -> (Y=%y)"}) {
    EXPECT_ERROR(kOutOfRange, "element 1 of ids is 2",
                 OutputOf(std::string("feed %x: f32[2,2]  feed %ids: i64[2] ") + op,
                          {Floats({2, 2}, {1, 1, 1, 1}), Ids({2}, {1, 2})}));
  }
  EXPECT_ERROR(kOutOfRange, "element 1 of x is 0",
               OutputOf("feed %x: i64[2]  elementwise_floordiv(X=%x, Y=%x) -> (Out=%y)",
                        {Ids({2}, {1, 0})}));
}

TEST(ModelOps, SortingIsStableAndPutsNaNLast) {
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    const auto size = static_cast<int64_t>(seed);
    NumberList keys = Numbers(RandomTensor({DType::kInt64, {size}}, seed, 0, 6));
    NumberList order(size);
    for (int64_t i = 0; i < size; ++i) order[i] = static_cast<double>(i);
    std::ranges::stable_sort(order, {}, [&](double i) { return keys[static_cast<size_t>(i)]; });
    std::ranges::replace(keys, 5, NAN);
    const std::string feed = fmt::format("feed %x: f32[{}] ", size);
    EXPECT_EQ(OutputOf(feed + "argsort(X=%x) -> (Indices=%y)", {Floats({size}, keys)}), order);
    order.resize((size + 1) / 2);
    EXPECT_EQ(OutputOf(feed + fmt::format("top_k_v2(X=%x) {{k={}, largest=false}} -> (Indices=%y)",
                                          order.size()),
                       {Floats({size}, keys)}),
              order);
  }
}

TEST(ModelOps, TruncatedNormalsKeepTheirBoundsAndShape) {
  const auto share_below = [](double z) { return std::erfc(-z / std::sqrt(2)) / 2; };
  for (const auto& [bounds, low, high] :
       {std::tuple("", -2.0, 2.0), std::tuple(", a=1.0, b=7.0", 0.0, 3.0)}) {
    NumberList draws = OutputOf(fmt::format(
        "truncated_gaussian_random() {{shape=[20000], mean=1.0, std=2.0{}}} -> (Out=%y)", bounds));
    std::ranges::sort(draws);
    EXPECT_GE(draws.front(), 1 + 2 * low);
    EXPECT_LE(draws.back(), 1 + 2 * high);
    for (size_t i = 0; i < draws.size(); i += 1000) {
      const double share = (share_below((draws[i] - 1) / 2) - share_below(low)) /
                           (share_below(high) - share_below(low));
      EXPECT_NEAR(share, static_cast<double>(i) / 20000, 0.015);
    }
  }
}

}  // namespace
}  // namespace shakedown

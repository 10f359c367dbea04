#include <random>

#include "graph/backward.h"
#include "ops/fusion/fusion.h"
#include "runtime/parallel.h"
#include "tests/support/runner.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

// A seeded convolutional net, whose outputs are its loss and all its gradients.
class RandomConvNet {
 public:
  explicit RandomConvNet(unsigned seed) : random_(seed) {}

  Program Build() && {
    ValueId x = Input({Draw(2, 3), Draw(32, 41), Draw(9, 13), Draw(9, 13)});
    for (int layer = 0; layer < 3; ++layer) x = Between(Between(Convolve(x, layer == 0)));
    const ValueId squares = builder_.Emit("square", {{"X", x}});
    const ValueId loss = builder_.Emit("reduce_sum", {{"X", squares}}, {{"reduce_all", true}});
    builder_.Output(loss);
    for (const ValueId gradient : AppendBackward(builder_, loss, inputs_))
      builder_.Output(gradient);
    return std::move(builder_).Finish();
  }

 private:
  int64_t Draw(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  Shape Dims(ValueId value) const { return builder_.TypeOf(value).shape; }
  ValueId Input(const Shape& shape) {
    return inputs_.emplace_back(
        builder_.Feed(fmt::format("x{}", inputs_.size()), {DType::kFloat32, shape}));
  }

  ValueId Convolve(ValueId x, bool is_3x3) {
    const int64_t window = is_3x3 ? 3 : Draw(1, 3);
    const int64_t stride = is_3x3 ? 1 : Draw(1, 2);
    const ValueId filter = builder_.Emit(
        "scale", {{"X", Input({Draw(32, 41), Dims(x)[1], window, window})}}, {{"scale", 0.1}});
    const int64_t most = is_3x3 ? 3 : window - 1;
    const Ints paddings = {Draw(0, most), most, Draw(0, most), Draw(most / 2, most)};
    return builder_.Emit("conv2d", {{"Input", x}, {"Filter", filter}},
                         {{"strides", Ints{stride, stride}}, {"paddings", paddings}});
  }

  ValueId Between(ValueId x) {
    const Shape dims = Dims(x);
    const auto constant = [&] {
      return builder_.Emit("fill_constant", {}, {{"shape", Ints{dims[1]}}, {"value", 1.0}});
    };
    switch (Draw(0, 7)) {
      case 0:
        return builder_.Emit("batch_norm",
                             {{"X", x},
                              {"Scale", Input({dims[1]})},
                              {"Bias", Input({dims[1]})},
                              {"Mean", constant()},
                              {"Variance", constant()}},
                             {{"use_global_stats", Draw(0, 3) == 0}});
      case 1:
        return builder_.Emit("pool2d", {{"X", x}},
                             {{"pooling_type", Draw(0, 1) == 0 ? "max" : "avg"},
                              {"ksize", Ints{3, 2}},
                              {"paddings", Ints{1, 1}}});
      case 2:
        return builder_.Emit("elementwise_add", {{"X", x}, {"Y", Input({dims[1]})}}, {{"axis", 1}});
      case 3:
        return builder_.Emit("elementwise_mul", {{"X", x}, {"Y", Input({dims[2], dims[3]})}});
      case 4: {
        const ValueId means =
            builder_.Emit("reduce_mean", {{"X", x}}, {{"dim", Ints{2, -1}}, {"keep_dim", true}});
        return builder_.Emit("elementwise_sub", {{"X", x}, {"Y", means}});
      }
      case 5:
        return builder_.Emit("concat", {{"X", Values{x, builder_.Emit("tanh", {{"X", x}})}}},
                             {{"axis", Draw(-1, 1)}});
      case 6:
        return builder_.Emit("dropout", {{"X", x}}, {{"dropout_prob", 0.25}});
      default:
        return builder_.Emit("tanh", {{"X", x}});
    }
  }

  std::mt19937 random_;
  Builder builder_{Ops()};
  Values inputs_;
};

TEST(ChannelsLast, GivesTheSameLossAndGradients) {
  int changed_nets = 0;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    const Program plain = RandomConvNet(seed).Build();
    Program changed = plain;
    UseChannelsLast(changed, Ops(), {});
    SCOPED_TRACE(ToText(changed));
    changed_nets += static_cast<int>(ToText(changed).find("NHWC") != std::string::npos);
    Tensors feeds;
    for (const ValueId feed : plain.feeds) feeds.push_back(RandomTensor(plain.type(feed), feed));
    const Tensors expected = Runner(plain).Step(feeds);
    ForEachInstructionSet([&](const std::string& name, const KernelRegistry& kernels) {
      SetThreadCount(1 + static_cast<int>(seed % 3));
      const Tensors actual = Runner(changed, {.kernels = &kernels}).Step(feeds);
      for (size_t i = 0; i < actual.size(); ++i) {
        const std::vector<double> right = Numbers(expected[i]);
        const double largest = std::max(std::ranges::max(right), -std::ranges::min(right));
        // A bias before a norm has a gradient of zero, which is the sum of large terms.
        EXPECT_TRUE(Close(Numbers(actual[i]), right, 1e-4, largest + Numbers(expected[0])[0] / 100))
            << name << ", output " << i;
      }
    });
  }
  // The others would need too many transposes around their dropouts.
  EXPECT_GE(changed_nets, 15);
}

}  // namespace
}  // namespace shakedown

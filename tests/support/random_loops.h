#pragma once

#include <algorithm>
#include <random>

#include "graph/backward.h"
#include "graph/builder.h"
#include "graph/half_float.h"
#include "graph/verifier.h"
#include "ops/fusion/fusion.h"
#include "tests/support/runner.h"

namespace shakedown {

inline Program Fused(Program program, const FusionOptions& options = {}) {
  FuseLossHeads(program, Ops(), options);
  FuseMatmuls(program, Ops(), options);
  FuseLoops(program, options);
  Verify(program);
  return program;
}

// Matmuls, norms, broadcasts, sums and views in any order, and in half of the programs their
// backward pass. The numbers stay near 1, so that rounding errors do not grow.
class RandomLoops {
 public:
  explicit RandomLoops(unsigned seed, DType dtype = DType::kFloat32)
      : random_(seed), dtype_(dtype), builder_(Ops()) {
    constexpr std::array<int64_t, 8> kWidths = {1, 6, 16, 24, 37, 64, 264, 1104};
    shape_ = {1 + Below(3), 1 + Below(7), kWidths.at(Below(seed % 8 == 0 ? 8 : 7))};
  }

  FedProgram Build() && {
    pool_ = {Feed(shape_)};
    for (int64_t left = 2 + Below(10); left > 0; --left) pool_.push_back(AddOp());
    Values outputs = {pool_.back(), pool_[1 + Below(pool_.size() - 1)]};
    if (Below(2) == 0) {
      const ValueId weighted = Apply("elementwise_mul", pool_.back(), Feed(shape_));
      const ValueId loss = builder_.Emit("reduce_sum", {{"X", weighted}}, {{"reduce_all", true}});
      outputs = AppendBackward(builder_, loss, Values(builder_.program().feeds), kNoValue,
                               Role::kBackward);
    }
    for (const ValueId output : outputs) builder_.Output(output);
    FedProgram fed{std::move(builder_).Finish()};
    for (const ValueId feed : fed.program.feeds) {
      const TensorType& type = fed.program.type(feed);
      const HostTensor numbers = RandomTensor({DType::kFloat32, type.shape}, feed);
      fed.feeds.push_back(IsHalfPrecision(type.dtype) ? Downcast(numbers, type.dtype) : numbers);
    }
    return fed;
  }

 private:
  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  ValueId Feed(const Shape& shape, bool fp32 = false) {
    return builder_.Feed(fmt::format("in{}", builder_.program().feeds.size()),
                         {fp32 ? DType::kFloat32 : dtype_, shape});
  }
  ValueId Apply(const char* op, ValueId x, ValueId y, const Attributes& attributes = {}) {
    return builder_.Emit(op, {{"X", x}, {"Y", y}}, attributes);
  }
  ValueId Unary(const char* op, ValueId x, const Attributes& attributes = {}) {
    return builder_.Emit(op, {{"X", x}}, attributes);
  }
  ValueId Linear(ValueId x) {
    const ValueId weight = Unary("scale", Feed({shape_[2], shape_[2]}),
                                 {{"scale", 1 / std::sqrt(static_cast<float>(shape_[2]))}});
    return Apply("matmul_v2", x, weight, {{"trans_y", Below(2) == 0}});
  }
  ValueId Broadcast(ValueId x) {
    Shape shape = shape_;
    for (int64_t& size : shape) size = Below(2) == 0 ? 1 : size;
    constexpr std::array kOps = {"elementwise_add", "elementwise_sub", "elementwise_mul"};
    return Apply(kOps.at(Below(kOps.size())), x, Feed(shape));
  }
  ValueId LessItsMean(ValueId x) {
    const std::array dims = {Ints{2}, Ints{1, 2}, Ints{0, 1}, Ints{0}, Ints{1}};
    const ValueId mean =
        Unary("reduce_mean", x, {{"dim", dims.at(Below(dims.size()))}, {"keep_dim", true}});
    return Apply("elementwise_sub", x, Unary("tanh", mean));
  }
  ValueId Norm(ValueId x) {
    const ValueId scale = Feed({shape_[2]}, true);
    if (Below(2) == 0)
      return builder_.Emit("rms_norm", {{"X", x}, {"Scale", scale}}, {{"epsilon", 0.5}});
    return builder_.Emit("layer_norm",
                         {{"X", x}, {"Scale", scale}, {"Bias", Feed({shape_[2]}, true)}},
                         {{"begin_norm_axis", 2}, {"epsilon", 0.5}});
  }
  ValueId Cast(ValueId x, DType dtype) {
    return Unary("cast", x,
                 {{"in_dtype", Code(builder_.TypeOf(x).dtype)}, {"out_dtype", Code(dtype)}});
  }

  ValueId AddOp() {
    constexpr std::array kActivations = {"gelu", "tanh", "sigmoid", "silu"};
    constexpr std::array kGates = {"silu", "gelu", "gelu_tanh"};
    const ValueId x = Below(4) == 0 ? pool_[Below(pool_.size())] : pool_.back();
    const ValueId other = pool_[Below(pool_.size())];
    const std::vector<std::function<ValueId()>> choices = {
        [&] { return Linear(x); },
        [&] {
          const ValueId y = Linear(x);
          return Apply("elementwise_add", y, Feed({shape_[2]}));
        },
        [&] {
          return builder_.Emit("sum", {{"X", Values{other, Linear(x), Linear(other)}}});
        },
        [&] { return Broadcast(x); },
        [&] { return LessItsMean(x); },
        [&] { return Norm(x); },
        [&] { return Apply("elementwise_add", x, other); },
        [&] {
          return Apply("gated_activation", x, other,
                       {{"activation", kGates.at(Below(kGates.size()))}});
        },
        [&] { return Unary(kActivations.at(Below(kActivations.size())), x); },
        [&] {
          return Unary("dropout", x, {{"dropout_prob", 0.25}, {"is_test", Below(4) == 0}});
        },
        [&] {
          return Cast(Unary("scale", Cast(x, DType::kFloat32), {{"scale", 0.5}, {"bias", 0.25}}),
                      dtype_);
        },
        [&] {
          return Unary("reshape2", Unary("tanh", Unary("reshape2", x, {{"shape", Ints{-1}}})),
                       {{"shape", shape_}});
        }};
    return choices[Below(choices.size())]();
  }

  std::mt19937 random_;
  DType dtype_;
  Builder builder_;
  Shape shape_;
  Values pool_;
};

}  // namespace shakedown

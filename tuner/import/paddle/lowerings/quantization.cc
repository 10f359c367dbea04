// Lowers the ops that PaddleSlim adds to simulate integer arithmetic. They round in floating point,
// as Paddle's executor does, and a gradient passes straight through a quantize-dequantize pair.

#include <algorithm>

#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

// The largest integer of so many bits.
double LargestLevel(int64_t bits) {
  Require(bits >= 2 && bits <= 24, "it cannot quantize to {} bits", bits);
  return static_cast<double>((int64_t{1} << (bits - 1)) - 1);
}

double LargestLevel(const PaddleCall& c) {
  return c.Real("qmax", LargestLevel(c.Int("bit_length", 8)));
}

// A round_type of 0 rounds ties to the even number, and 1 away from zero after clipping.
Expr Quantized(const PaddleCall& c, const Expr& x, const Expr& scale, int64_t usual_rounding) {
  const double level = LargestLevel(c);
  const int64_t rounding = c.Int("round_type", usual_rounding);
  Require(rounding == 0 || rounding == 1, "round_type must be 0 or 1");
  const Expr factor = Apply("reciprocal", Where(scale <= 1e-30, scale + 1e-6, scale)) * level;
  if (rounding == 1) return Apply("round", AtLeast(AtMost(x, scale), -scale) * factor);
  return Apply("clip", Round(x * factor), {{"min", c.Real("qmin", -level - 1)}, {"max", level}});
}

Expr LargestMagnitude(const Expr& x, const Ints& dims = {}) {
  return Reduce("reduce_max", Abs(Detach(x)), dims, false);
}

// The moving average of the largest magnitude. It writes the state that it has.
Expr ObservedScale(PaddleCall& c, const Expr& x) {
  const double rate = c.Real("moving_rate", 0.9);
  const Expr state = Affine(c.In("InState"), rate, 1);
  const Expr total = c.In("InAccum") * rate + LargestMagnitude(x);
  c.Set("OutState", state);
  c.Set("OutAccum", total);
  return total / state;
}

// Where nothing is observed, the variables that the op writes stay as they are.
void KeepObserverState(PaddleCall& c) {
  if (c.Has("InState")) c.Set("OutState", c.In("InState"));
  if (c.Has("InAccum")) c.Set("OutAccum", c.In("InAccum"));
  c.Ignore("Iter");
}

Expr ScaleOf(PaddleCall& c, const Expr& x) {
  if (c.op().starts_with("fake_channel_wise")) {
    Ints others = MovedOrder(x.rank(), {}, {});
    std::erase(others, x.Dim(c.Int("quant_axis", 0)));
    return others.empty() ? Abs(Detach(x)) : LargestMagnitude(x, others);
  }
  if (!c.Has("InScale")) return Reshape(LargestMagnitude(x), {1});
  Expr saved = c.In("InScale");
  KeepObserverState(c);
  if (c.Flag("is_test")) return saved;
  if (c.op() == "fake_quantize_range_abs_max")
    Fail(ErrorType::kUnimplemented, "it is supported only with is_test=true");
  return ObservedScale(c, x);
}

Expr ForEachChannel(const PaddleCall& c, const Expr& scales, const Expr& x) {
  return scales.elements() == 1 ? Reshape(scales, {})
                                : Along(scales, x.Dim(c.Int("quant_axis", 0)), x.rank());
}

void FakeQuantize(PaddleCall& c) {
  const Expr x = c.In();
  const Expr scales = Detach(ScaleOf(c, x));
  const Expr scale = ForEachChannel(c, scales, x);
  const Expr levels = Quantized(c, Detach(x), scale, 1);
  c.Set("OutScale", scales);
  const bool dequantizes = c.op().find("dequantize") != std::string::npos;
  c.Set("Out", dequantizes ? WithGradientOf(levels * scale / LargestLevel(c), x) : levels);
}

// With two scales, X is the product of a quantized activation and quantized weights.
Expr DequantizeChannels(PaddleCall& c) {
  const Expr x = Float(c.In());
  const Exprs scales = c.List("Scales");
  const Ints bits = c.IntList("quant_bits");
  Require(scales.size() <= 2 && bits.size() >= scales.size(),
          "it takes one or two scales, with quant_bits for each");
  if (scales.size() == 1) return x * ForEachChannel(c, scales[0], x) / LargestLevel(bits[0]);
  const Expr scale =
      Along(scales[0], x.Dim(std::max<int64_t>(c.Int("x_num_col_dims", 1), 1)), x.rank()) *
      Reshape(scales[1], {});
  return x * scale / (LargestLevel(bits[0]) * LargestLevel(bits[1]));
}

// Paddle's kernels ignore the zero point, since its quantization is symmetric.
void QuantizeLinear(PaddleCall& c) {
  const Expr x = Float(c.In());
  c.Ignore("ZeroPoint");
  KeepObserverState(c);
  Expr scales = c.In("Scale");
  if (!c.Flag("is_test", true) && c.op() == "quantize_linear") scales = ObservedScale(c, x);
  c.Set("OutScale", scales);
  const Expr scale = ForEachChannel(c, scales, x);
  c.Set("Y", c.Flag("only_observer")       ? x
             : c.op() == "quantize_linear" ? Quantized(c, x, scale, 0)
                                           : x * scale / LargestLevel(c));
}

}  // namespace

void AddQuantizationLowerings(PaddleLowerings& ops) {
  ops.Add(
      "fake_quantize_abs_max fake_quantize_range_abs_max fake_quantize_moving_average_abs_max "
      "fake_channel_wise_quantize_abs_max fake_quantize_dequantize_abs_max "
      "fake_quantize_dequantize_moving_average_abs_max "
      "fake_channel_wise_quantize_dequantize_abs_max",
      PaddleLowering{FakeQuantize});
  ops.Add("fake_dequantize_max_abs", [](PaddleCall& c) {
    Require(c.Real("max_range") > 0, "max_range must be positive");
    return Float(c.In()) * Reshape(c.In("Scale"), {}) / c.Real("max_range");
  });
  ops.Add("fake_channel_wise_dequantize_max_abs", DequantizeChannels);
  ops.Add("quantize_linear dequantize_linear", PaddleLowering{QuantizeLinear});
  ops.Add("moving_average_abs_max_scale", PaddleLowering{[](PaddleCall& c) {
            KeepObserverState(c);
            if (!c.Flag("is_test")) c.Set("OutScale", ObservedScale(c, c.In()));
            c.Set("Out", c.In());
          }});
}

}  // namespace shakedown

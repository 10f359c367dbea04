// Lowers the ops that make a tensor, or copy elements into a new arrangement.

#include <algorithm>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

Expr ShuffleChannels(PaddleCall& c) {
  const Expr x = ToChannelsFirst(c, c.In());
  const Expr grouped =
      Regroup(x, 1, 1, {c.Size(c.op() == "shuffle_channel" ? "group" : "groups"), -1});
  return FromChannelsFirst(c, Reshape(Transpose(grouped, 1, 2), x.shape()));
}

// Some channels of each frame come from the frame before it, and as many from the one after.
Expr TemporalShift(PaddleCall& c) {
  const Expr x = ToChannelsFirst(c, c.In());
  const auto ratio = static_cast<float>(c.Real("shift_ratio", 0.25));
  Require(ratio > 0 && ratio <= 0.5F, "shift_ratio must be above 0 and at most 0.5, not {}", ratio);
  const auto first = static_cast<int64_t>(static_cast<float>(x.size(1)) * ratio);
  const auto second = static_cast<int64_t>(static_cast<float>(x.size(1)) * 2 * ratio);
  Exprs parts = Split(Regroup(x, 0, 0, {-1, c.Size("seg_num")}), 2,
                      {first, second - first, x.size(1) - second});
  if (!parts[0].is_empty()) parts[0] = Pad(parts[0], 1, 1, -1);
  if (!parts[1].is_empty()) parts[1] = Pad(parts[1], 1, -1, 1);
  return FromChannelsFirst(c, Reshape(Cat(parts, 2), x.shape()));
}

Expr Crop(PaddleCall& c) {
  Expr x = c.In();
  const Shape shape = c.Has("Y") ? c.In("Y").shape() : c.IntList("shape");
  const Ints offsets = c.Sizes("offsets", x.rank(), 0);
  Require(std::ssize(shape) == x.rank(), "shape must have {} sizes", x.rank());
  for (int dim = 0; dim < x.rank(); ++dim) {
    const int64_t size = shape[dim] == -1 ? x.size(dim) - offsets[dim] : shape[dim];
    Require(size > 0 && size <= x.size(dim) - offsets[dim], "the crop leaves dimension {}", dim);
    x = Slice(x, dim, offsets[dim], offsets[dim] + size);
  }
  return x;
}

// The paddings are top, left, bottom and right.
Expr Patches(PaddleCall& c) {
  const Ints padding = c.Sizes("paddings", 4, 0);
  AtenArguments arguments = {{"self", c.In()},
                             {"kernel_size", c.Sizes("kernel_sizes", 2, 1)},
                             {"dilation", c.Sizes("dilations", 2, 1)},
                             {"stride", c.Sizes("strides", 2, 1)},
                             {"padding", Ints{0, 0}}};
  if (c.op() == "unfold") {
    arguments[0].second = Pad(Pad(c.In(), -2, padding[0], padding[2]), -1, padding[1], padding[3]);
    return CallAten("im2col", arguments);
  }
  const Ints size = c.Sizes("output_sizes", 2, 1);
  arguments.emplace_back(
      "output_size", Ints{size[0] + padding[0] + padding[2], size[1] + padding[1] + padding[3]});
  return Pad(Pad(CallAten("col2im", arguments), -2, -padding[0], -padding[2]), -1, -padding[1],
             -padding[3]);
}

Expr DiagonalOrMatrix(PaddleCall& c) {
  const auto diag = [&](const Expr& x) {
    return CallAten("diag", {{"self", x}, {"diagonal", c.Int("offset", 0)}});
  };
  const Expr x = c.In();
  if (x.rank() != 1 || c.Real("padding_value", 0) == 0) return diag(x);
  return Where(diag(FullLike(x, 1)), diag(x), c.Real("padding_value"));
}

Expr EvenlySpaced(PaddleCall& c) {
  const int64_t count = c.Size("num");
  const Expr start = c.Number("start", 0, DType::kFloat64);
  const Expr step = (c.Number("stop", 0, DType::kFloat64) - start) *
                    (1 / std::max(static_cast<double>(count - 1), 1.0));
  return Cast(start + step * c.builder().Arange(count), DTypeOfCode(c.Int("dtype")));
}

Expr RandomUnit(PaddleCall& c, const Shape& shape) {
  return c.builder().Emit("uniform_random", {}, {{"shape", shape}, {"min", 0.0}, {"max", 1.0}});
}

void AddFactoryLowerings(PaddleLowerings& ops) {
  ops.Add("shape64", [](PaddleCall& c) {
    return Cast(c.Plain("shape", {{"Input", c.In("Input").id()}})[0], DType::kInt64);
  });
  ops.Add("linspace", EvenlySpaced);
  ops.Add("eye", [](PaddleCall& c) {
    const int64_t rows = c.Size("num_rows");
    const Expr columns =
        c.builder().Arange(c.Int("num_columns", -1) < 0 ? rows : c.Size("num_columns"));
    return Cast(Equal(Unsqueeze(c.builder().Arange(rows), 1), columns),
                DTypeOfCode(c.Int("dtype", 5)));
  });
  ops.Add("randint", [](PaddleCall& c) {
    const double count = c.Real("high") - c.Real("low");
    Require(count >= 1 && count <= 0x1p24, "it draws from 1 to 2^24 different numbers, not {}",
            count);
    const Expr drawn =
        AtMost(Cast(RandomUnit(c, c.IntList("shape")) * count, DType::kInt64), count - 1);
    return Cast(drawn + c.Real("low"), DTypeOfCode(c.Int("dtype", 3)));
  });
  ops.Add("bernoulli", [](PaddleCall& c) {
    return Cast(RandomUnit(c, c.In().shape()) < c.In(), c.In().dtype());
  });
  ops.Add(
      "sequence_mask",
      [](PaddleCall& c) {
        if (c.Int("maxlen", -1) < 0)
          Fail(ErrorType::kUnimplemented,
               "without maxlen its size depends on the data and has no bound");
        return Cast(c.builder().Arange(c.Size("maxlen")) < Unsqueeze(c.In(), -1),
                    DTypeOfCode(c.Int("out_dtype")));
      },
      "Y");
}

void AddListLowerings(PaddleLowerings& ops) {
  // Until Paddle 2.5, what is now a scalar had the shape [1].
  const auto join_scalars = [](PaddleCall& c) {
    Exprs parts = c.List("X");
    for (Expr& part : parts) part = Reshape(part, {-1});
    return Cat(parts, 0);
  };
  ops.Add("concat", PaddleLowering{PaddleLowerings::Giving(join_scalars),
                                   [](const PaddleCall& c) { return c.HasScalarIn("X"); }});
  ops.Add("meshgrid broadcast_tensors", PaddleLowering{[](PaddleCall& c) {
            c.SetList("Out", CallAtenForAll(c.op(), {{"tensors", c.List("X")}}));
          }});
  ops.Add("unbind", PaddleLowering{[](PaddleCall& c) {
            c.SetList("Out", c.Plain("unstack", {{"X", c.In().id()}}));
          }});
}

}  // namespace

void AddRearrangementLowerings(PaddleLowerings& ops) {
  AddFactoryLowerings(ops);
  AddListLowerings(ops);
  ops.Add("flip reverse", [](PaddleCall& c) {
    Expr x = c.In();
    for (const int64_t dim : c.IntList("axis")) x = Flip(x, dim);
    return x;
  });
  ops.Add("roll", [](PaddleCall& c) {
    const Ints shifts = c.IntList("shifts");
    Require(shifts.size() == std::max<size_t>(c.IntList("axis").size(), 1),
            "it needs a shift for each axis");
    return CallAten("roll", {{"self", c.In()}, {"shifts", shifts}, {"dims", c.IntList("axis")}});
  });
  ops.Add("pixel_shuffle pixel_unshuffle", [](PaddleCall& c) {
    const std::string factor = c.op() == "pixel_shuffle" ? "upscale_factor" : "downscale_factor";
    return FromChannelsFirst(
        c, CallAten(c.op(), {{"self", ToChannelsFirst(c, c.In())}, {factor, c.Size(factor)}}));
  });
  ops.Add("channel_shuffle shuffle_channel", ShuffleChannels);
  ops.Add("print", [](PaddleCall& c) { return c.In("In"); });
  ops.Add("temporal_shift", TemporalShift);
  ops.Add("repeat_interleave", [](PaddleCall& c) {
    return CallAten("repeat_interleave",
                    {{"self", c.In()}, {"repeats", c.Size("Repeats")}, {"dim", c.Int("dim", 0)}});
  });
  ops.Add("crop crop_tensor", Crop);
  ops.Add("unfold fold", Patches, "Y");
  ops.Add("diag_v2", DiagonalOrMatrix);
  ops.Add("diag_embed", [](PaddleCall& c) {
    return CallAten("diag_embed", {{"self", c.In("Input")},
                                   {"offset", c.Int("offset", 0)},
                                   {"dim1", c.Int("dim1", -2)},
                                   {"dim2", c.Int("dim2", -1)}});
  });
  ops.Add("diagonal", [](PaddleCall& c) {
    return CallAten("diagonal", {{"self", c.In(c.Has("X") ? "X" : "Input")},
                                 {"offset", c.Int("offset", 0)},
                                 {"dim1", c.Int("axis1", 0)},
                                 {"dim2", c.Int("axis2", 1)}});
  });
}

}  // namespace shakedown

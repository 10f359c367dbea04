// A 1x1 convolution is a GEMM, which needs no change of layout.
#include "ops/conv/conv2d.h"
#include "ops/conv/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// With the channels first, each image is a matmul of its own. Below this many pixels, oneDNN's
// change of layout costs less than such small matmuls do.
constexpr int64_t kLeastPixels = 512;

bool IsMatmul(const OpView& op) {
  if (!AllFloat32(op)) return false;
  const ConvShape shape = ConvShape::Of(op);
  for (const Slide& slide : shape.slides) {
    if (slide.window > 1 || slide.stride > 1 || slide.pad_before + slide.pad_after > 0)
      return false;
  }
  const Images& input = shape.input;
  return shape.groups == 1 &&
         (input.channels_last || input.size[0] * input.size[1] >= kLeastPixels);
}

struct ImageGemms {
  explicit ImageGemms(const OpView& op) {
    const ConvShape shape = ConvShape::Of(op);
    channels_last = shape.input.channels_last;
    count = channels_last ? 1 : shape.input.batch;
    inputs = shape.input.channels;
    outputs = shape.output.channels;
    pixels = shape.input.elements() / inputs / count;
  }

  int64_t ScratchFloats() const {
    const int64_t largest = std::max({inputs, outputs, pixels});
    return GemmScratchFloats(largest, largest, largest);
  }

  // One of the images as [channels, pixels].
  Matrix Image(const float* tensor, int64_t channels, int64_t image) const {
    return {tensor + image * channels * pixels, channels_last ? channels : pixels, channels_last};
  }

  // to[rows, pixels] = filter[rows, depth] from[depth, pixels], for one image.
  Gemm Mixing(const Matrix& filter, int64_t rows, int64_t depth, const float* from, float* to,
              int64_t image) const {
    const Matrix source = Image(from, depth, image);
    if (channels_last)
      return {pixels, rows, depth, source.Transposed(), filter.Transposed(), to, rows};
    return {rows, pixels, depth, filter, source, to + image * rows * pixels, pixels};
  }

  bool channels_last;
  int64_t count, inputs, outputs, pixels;
};

// The forward pass, or the input's gradient.
Producer BindMixing(const Binding& op, ConvPass pass) {
  const ImageGemms gemms(op);
  const auto [input, filter, output] = SlotsOf(op, pass);
  const bool forward = pass == ConvPass::kForward;
  const char* const target = forward ? output : input;
  const auto gemm_at = [=, weights = Matrix{op.Data(filter), gemms.inputs, !forward},
                        from = op.Data(forward ? input : output),
                        to = op.Data(target)](int64_t image, const RangeWork* then) {
    const int64_t rows = forward ? gemms.outputs : gemms.inputs;
    const int64_t depth = forward ? gemms.inputs : gemms.outputs;
    return gemms.Mixing(weights, rows, depth, from, to, image).Then(then, to);
  };
  return {op.Data(target), op.Size(target), [=, scratch = op.Workspace()](const RangeWork* then) {
            // Whole images for each thread where they divide evenly.
            const int64_t apart = gemms.count / ThreadCount() * ThreadCount();
            ParallelFor(apart, 1, [&](int64_t begin, int64_t end) {
              for (int64_t i = begin; i < end; ++i)
                SerialGemm(gemm_at(i, then), scratch + ThreadIndex() * gemms.ScratchFloats());
            });
            for (int64_t i = apart; i < gemms.count; ++i) ParallelGemm(gemm_at(i, then), scratch);
          }};
}

Launch BindFilterGradient(const Binding& op) {
  return [gemms = ImageGemms(op), x = op.Data("Input"), upstream = op.Data("Output@GRAD"),
          out = op.Data("Filter@GRAD"), scratch = op.Workspace()] {
    for (int64_t image = 0; image < gemms.count; ++image) {
      ParallelGemm({.m = gemms.outputs,
                    .n = gemms.inputs,
                    .k = gemms.pixels,
                    .a = gemms.Image(upstream, gemms.outputs, image),
                    .b = gemms.Image(x, gemms.inputs, image).Transposed(),
                    .c = out,
                    .c_stride = gemms.inputs,
                    .accumulate = image > 0},
                   scratch);
    }
  };
}

Launch BindAsGemm(const Binding& op) {
  if (op.Has("Output")) return BindMixing(op, PassesOf(op).front());
  Launch filter = op.Has("Filter@GRAD") ? BindFilterGradient(op) : [] {};
  if (!op.Has("Input@GRAD")) return filter;
  Producer input = BindMixing(op, ConvPass::kInputGradient);
  input.run = [filter, run = input.run](const RangeWork* then) {
    filter();
    run(then);
  };
  return input;
}

}  // namespace

void AddConv2dGemmCpu(KernelRegistry& kernels) {
  for (const char* name : {"conv2d", "conv2d_grad"}) {
    kernels.Add(name, {BindAsGemm, IsMatmul, [](const OpView& op) {
                         return ThreadCount() * ImageGemms(op).ScratchFloats() *
                                int64_t{sizeof(float)};
                       }});
  }
}

}  // namespace shakedown

// 2-D convolution and its gradients, as products with each image's unfolded patches.

#include <algorithm>

#include "tests/emulator/cudnn/kernels.h"

namespace emulator::cudnn {
namespace {

// The patches of one group of one image have a row for each channel and filter tap, and a column
// for each output pixel. Calls visit(position in patches, position in image), except on padding.
template <typename Visit>
void ForEachTap(const Convolution& c, Visit visit) {
  const int64_t height = c.x[2], width = c.x[3], rows = c.y[2], columns = c.y[3];
  const int64_t step = c.stride[1];
  for (int64_t tap = 0; tap < c.w[1] * c.w[2] * c.w[3]; ++tap) {
    const int64_t channel = tap / (c.w[2] * c.w[3]), r = tap / c.w[3] % c.w[2], s = tap % c.w[3];
    const int64_t top = (c.flips_filter ? c.w[2] - 1 - r : r) * c.dilation[0] - c.pre_padding[0];
    const int64_t left = (c.flips_filter ? c.w[3] - 1 - s : s) * c.dilation[1] - c.pre_padding[1];
    for (int64_t p = 0; p < rows; ++p) {
      const int64_t h = top + p * c.stride[0];
      if (h < 0 || h >= height) continue;
      for (int64_t q = 0; q < columns; ++q) {
        const int64_t w = left + q * step;
        if (w < 0 || w >= width) continue;
        visit((tap * rows + p) * columns + q, (channel * height + h) * width + w);
      }
    }
  }
}

}  // namespace

Values Convolve(const Operation& op, const Inputs& inputs) {
  const Convolution& c = op.convolution;
  const int64_t groups = c.x[1] / c.w[1];
  const int64_t filters = c.w[0] / groups, taps = c.w[1] * c.w[2] * c.w[3],
                pixels = c.y[2] * c.y[3];
  const float *first = inputs[0]->data(), *second = inputs[1]->data();
  Values result(Count(op.outputs[0].dims));
  Values patches(taps * pixels);
  for (int64_t part = 0; part < c.x[0] * groups; ++part) {
    const int64_t x = part * c.w[1] * c.x[2] * c.x[3];
    const int64_t w = part % groups * filters * taps;
    const int64_t y = part * filters * pixels;
    if (op.kind == OpKind::kConvBackwardData) {
      std::ranges::fill(patches, 0.0f);
      AddProduct(taps, pixels, filters, {second + w, 1, taps}, {first + y, pixels, 1},
                 patches.data());
      ForEachTap(c, [&](int64_t patch, int64_t pixel) { result[x + pixel] += patches[patch]; });
      continue;
    }
    ForEachTap(c, [&](int64_t patch, int64_t pixel) { patches[patch] = first[x + pixel]; });
    if (op.kind == OpKind::kConvForward) {
      AddProduct(filters, pixels, taps, {second + w, taps, 1}, {patches.data(), pixels, 1},
                 &result[y]);
    } else {
      AddProduct(filters, taps, pixels, {second + y, pixels, 1}, {patches.data(), 1, pixels},
                 &result[w]);
    }
  }
  return result;
}

}  // namespace emulator::cudnn

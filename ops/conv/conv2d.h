// Describes conv2d, conv2d_grad and conv2d_transpose as passes of one convolution, so that their
// kernels can share shapes and code.

#pragma once

#include "ops/conv/window.h"

namespace shakedown {

// Each pass writes one of a convolution's three tensors from the other two. A conv2d op is the
// first, a conv2d_grad op one or both of the others, and a conv2d_transpose op the second.
enum class ConvPass { kForward, kInputGradient, kFilterGradient };

std::vector<ConvPass> PassesOf(const OpView& op);

// The slots in which an op has the convolution's input, filter and output for one of its passes.
std::array<const char*, 3> SlotsOf(const OpView& op, ConvPass pass);

// The sizes of a convolution or of its gradient. The filter is [out, in / groups, height, width].
struct ConvShape {
  Images input;
  Images output;
  int64_t groups = 1;
  std::array<Slide, 2> slides;

  static ConvShape Of(const OpView& op);
  // The convolution whose input gradient a conv2d_transpose op is: its `output` is the op's Input.
  static ConvShape Transposed(const AttributeView& op, const Shape& input, const Shape& filter);
};

}  // namespace shakedown

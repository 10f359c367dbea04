#include "ops/conv/window.h"

#include <algorithm>

namespace shakedown {
namespace {

// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kMaxWindowSize = 1 << 20;

void RequireSizes(const Ints& sizes, std::string_view name, int64_t least) {
  for (const int64_t size : sizes) {
    Require(size >= least && size <= kMaxWindowSize, "{} must be from {} to {}, not {}", name,
            least, kMaxWindowSize, ToString(sizes));
  }
}

void Pad(const AttributeView& op, int dim, int64_t input, Slide& slide) {
  const std::string& algorithm = op.String("padding_algorithm");
  if (algorithm == "SAME") {
    // Paddle drops the dilation here.
    slide.dilation = 1;
    const int64_t covered = (CeilDiv(input, slide.stride) - 1) * slide.stride + slide.window;
    const int64_t total = std::max<int64_t>(covered - input, 0);
    slide.pad_before = total / 2;
    slide.pad_after = total - total / 2;
  } else if (algorithm != "VALID") {
    Require(algorithm == "EXPLICIT", "there is no padding_algorithm '{}'", algorithm);
    const Ints& pads = op.IntList("paddings");
    Require(pads.size() == 2 || pads.size() == 4, "paddings must have 2 or 4 entries");
    RequireSizes(pads, "paddings", 0);
    slide.pad_before = pads[pads.size() == 2 ? dim : 2 * dim];
    slide.pad_after = pads[pads.size() == 2 ? dim : 2 * dim + 1];
  }
}

}  // namespace

Images Images::Of(const OpView& op, std::string_view slot) {
  Require(op.Rank(slot) == 4, "{} ({}) must have rank 4, but is {}", slot, op.NameOf(slot),
          ToString(op.Type(slot)));
  return Of(op.String("data_format"), op.Dims(slot));
}

Images Images::Of(const std::string& format, const Shape& dims) {
  Require(format == "NCHW" || format == "NHWC" || format == "AnyLayout",
          "there is no data_format '{}'", format);
  Require(dims.size() == 4, "images must have rank 4, not the shape {}", ToString(dims));
  return format == "NHWC" ? Images{true, dims[0], dims[3], {dims[1], dims[2]}}
                          : Images{false, dims[0], dims[1], {dims[2], dims[3]}};
}

Shape Images::shape() const {
  return channels_last ? Shape{batch, size[0], size[1], channels}
                       : Shape{batch, channels, size[0], size[1]};
}

std::string Images::Subscripts(char batch_label, char channel_label) const {
  return channels_last ? std::string{batch_label, '.', '.', channel_label}
                       : std::string{batch_label, channel_label, '.', '.'};
}

const Ints& PairOfSizes(const AttributeView& op, std::string_view name) {
  const Ints& sizes = op.IntList(name);
  Require(sizes.size() == 2, "{} must have 2 entries, not {}", name, sizes.size());
  RequireSizes(sizes, name, 1);
  return sizes;
}

Slide PaddedSlide(const AttributeView& op, int dim, int64_t input, int64_t window) {
  RequireSizes({window}, "the window", 1);
  Slide slide{.window = window, .stride = PairOfSizes(op, "strides")[dim]};
  if (op.attributes().contains("dilations")) slide.dilation = PairOfSizes(op, "dilations")[dim];
  Pad(op, dim, input, slide);
  return slide;
}

std::array<Slide, 2> SlidesOf(const OpView& op, const Images& input, const Ints& window) {
  std::array<Slide, 2> slides;
  for (int dim = 0; dim < 2; ++dim) {
    Slide& slide = slides[dim] = PaddedSlide(op, dim, input.size[dim], window[dim]);
    const int64_t room = input.size[dim] + slide.pad_before + slide.pad_after - slide.reach();
    Require(room >= 0, "a window of {} does not fit in images of {}x{}", ToString(window),
            input.size[0], input.size[1]);
    const bool rounds_up = op.attributes().contains("ceil_mode") && op.Bool("ceil_mode");
    slide.stops = (rounds_up ? CeilDiv(room, slide.stride) : room / slide.stride) + 1;
  }
  return slides;
}

}  // namespace shakedown

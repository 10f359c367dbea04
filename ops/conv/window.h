#pragma once

#include <array>

#include "graph/op_view.h"

namespace shakedown {

// A batch of images in either of Paddle's layouts.
struct Images {
  bool channels_last = false;
  int64_t batch = 0;
  int64_t channels = 0;
  // Height and width.
  std::array<int64_t, 2> size{};

  // The layout comes from the op's `data_format`.
  static Images Of(const OpView& op, std::string_view slot);
  static Images Of(const std::string& format, const Shape& dims);
  Shape shape() const;
  constexpr int64_t elements() const { return batch * channels * size[0] * size[1]; }
  // An element's position as image, channel, row and column, from its offset and back.
  using Position = std::array<int64_t, 4>;
  constexpr Position PositionOf(int64_t offset) const {
    const int64_t area = size[0] * size[1];
    const int64_t pixel = (channels_last ? offset / channels : offset) % area;
    const int64_t channel = (channels_last ? offset : offset / area) % channels;
    return {offset / (area * channels), channel, pixel / size[1], pixel % size[1]};
  }
  constexpr int64_t Offset(int64_t image, int64_t channel, int64_t row, int64_t column) const {
    return channels_last ? ((image * size[0] + row) * size[1] + column) * channels + channel
                         : ((image * channels + channel) * size[0] + row) * size[1] + column;
  }
  // The sharding labels of the images, in their layout. Height and width cannot be sharded.
  std::string Subscripts(char batch_label, char channel_label) const;
};

// How a window slides along the height or the width.
struct Slide {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  // The number of places that it stops at.
  int64_t stops = 1;

  // How much of the input the window spans.
  constexpr int64_t reach() const { return (window - 1) * dilation + 1; }
};

// All but `stops`, for the height (0) or the width (1) of an input with this size.
Slide PaddedSlide(const AttributeView& op, int dim, int64_t input, int64_t window);

// From the attributes `strides`, `paddings`, `padding_algorithm`, and `dilations` or `ceil_mode`.
std::array<Slide, 2> SlidesOf(const OpView& op, const Images& input, const Ints& window);

// Checks that an attribute is a height and a width.
const Ints& PairOfSizes(const AttributeView& op, std::string_view name);

}  // namespace shakedown

// Provides the reference kernels of non-maximum suppression and region pooling. Coordinates are
// computed in fp32, as Paddle's are, since their rounding decides which pixel or box is chosen.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"
#include "ops/detection/region_pool.h"

namespace shakedown {

struct Corners {
  template <typename Tensor>
  DEVICE_FUNCTION Corners(const Tensor& boxes, int64_t index)
      : left(boxes[4 * index]),
        top(boxes[4 * index + 1]),
        right(boxes[4 * index + 2]),
        bottom(boxes[4 * index + 3]) {}

  // `offset` is 1 where the right and bottom pixels belong to the box.
  DEVICE_FUNCTION float Area(float offset) const {
    return right < left || bottom < top ? 0 : (right - left + offset) * (bottom - top + offset);
  }

  // The intersection over the union.
  DEVICE_FUNCTION float Overlap(const Corners& other, float offset) const {
    if (other.left > right || other.right < left || other.top > bottom || other.bottom < top)
      return 0;
    const float common = (fminf(right, other.right) - fmaxf(left, other.left) + offset) *
                         (fminf(bottom, other.bottom) - fmaxf(top, other.top) + offset);
    return common / (Area(offset) + other.Area(offset) - common);
  }

  float left, top, right, bottom;
};

// An item is a group. The workspace lists the boxes that each group has kept so far.
template <typename Target, typename Number>
struct GreedyNms {
  explicit GreedyNms(const Binding& op)
      : boxes(op, "Boxes"),
        valid(op.Data<bool>("Valid")),
        keep(op.Data<bool>("Keep")),
        kept(op.Workspace<int64_t>()),
        items(op.Dims("Valid")[0]),
        candidates(op.Dims("Valid")[1]),
        limit(op.Int("limit") > 0 ? op.Int("limit") : candidates),
        first_threshold(op.Float("threshold")),
        eta(op.Float("eta")),
        offset(op.Bool("pixel_offset") ? 1 : 0),
        keeps_empty(op.Bool("keeps_empty")) {}

  DEVICE_FUNCTION void operator()(int64_t group) const {
    const int64_t first = group * candidates;
    float threshold = first_threshold;
    int64_t count = 0;
    for (int64_t i = first; i < first + candidates; ++i) {
      bool stays = valid[i] && count < limit;
      const Corners box(boxes, i);
      for (int64_t j = 0; stays && j < count; ++j) {
        const float overlap = box.Overlap(Corners(boxes, kept[first + j]), offset);
        stays = keeps_empty ? !(overlap > threshold) : overlap <= threshold;
      }
      keep[i] = stays;
      if (!stays) continue;
      kept[first + count++] = i;
      if (eta < 1 && threshold > 0.5F) threshold *= eta;
    }
  }

  TensorAs<Target, float> boxes;
  const bool* valid;
  bool* keep;
  int64_t* kept;
  int64_t items, candidates, limit;
  float first_threshold, eta, offset;
  bool keeps_empty;
};

// An item is a box. The first pass finds the largest overlaps, and the second the decays.
template <typename Target>
struct MatrixNmsPass {
  MatrixNmsPass(const Binding& op, bool is_second)
      : boxes(op, "Boxes"),
        largest(op, "LargestOverlap"),
        decays(op, "Decay"),
        valid(op.Data<bool>("Valid")),
        items(op.Size("Valid")),
        candidates(op.Dims("Valid")[1]),
        sigma(op.Float("sigma")),
        offset(op.Bool("pixel_offset") ? 1 : 0),
        gaussian(op.Bool("gaussian")),
        second(is_second) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const Corners box(boxes, i);
    float result = second ? 1 : 0;
    for (int64_t j = i - i % candidates; valid[i] && j < i; ++j) {
      if (!valid[j]) continue;
      const float overlap = box.Overlap(Corners(boxes, j), offset);
      if (!second) {
        result = fmaxf(result, overlap);
        continue;
      }
      const float other = largest[j];
      result = fminf(result, gaussian ? expf((other * other - overlap * overlap) * sigma)
                                      : (1 - overlap) / (1 - other));
    }
    second ? decays.Set(i, result) : largest.Set(i, result);
  }

  TensorAs<Target, float> boxes, largest, decays;
  const bool* valid;
  int64_t items, candidates;
  float sigma, offset;
  bool gaussian, second;
};

// Finds the pixels that a bin of a region reads, and the weight of each.
template <typename Target>
struct RegionBins {
  explicit RegionBins(const Binding& op)
      : shape(RegionPooling::Of(op)), x(op, "X"), boxes(op, "Boxes"), images(op, "Images") {}

  // The nearest whole number from 0 to `most`, and 0 for a NaN.
  DEVICE_FUNCTION static int64_t Within(float place, int64_t most) {
    return place >= static_cast<float>(most) ? most : place > 0 ? static_cast<int64_t>(place) : 0;
  }

  // RoIAlign's samples along one side of a bin. Only those in [first, end) may touch the image.
  struct Samples {
    DEVICE_FUNCTION Samples(const RegionPooling& pooling, float low, float high, int64_t bins,
                            int64_t bin, int64_t pixels)
        : last(pixels - 1) {
      const float shift = pooling.aligned ? 0.5F : 0;
      const float begin = low * pooling.scale - shift;
      const float length = high * pooling.scale - shift - begin;
      size = (pooling.aligned ? length : fmaxf(length, 1)) / static_cast<float>(bins);
      start = begin + static_cast<float>(bin) * size;
      count = pooling.samples > 0 ? static_cast<float>(pooling.samples) : ceilf(size);
      end = Within(count, INT32_MAX);
      if (pooling.samples > 0 || end == 0) return;
      first = Within((-1 - start) * count / size - 1, end);
      end = Within(fminf(count, static_cast<float>(first + 2 * pixels + 8)), end);
    }

    // The two pixels around a sample, and the weight of the second. False outside the image.
    DEVICE_FUNCTION bool Around(int64_t index, int64_t& low, int64_t& high, float& weight) const {
      const float place = start + (static_cast<float>(index) + 0.5F) * size / count;
      low = Within(place, last);
      high = low < last ? low + 1 : low;
      weight = low < last ? fmaxf(place, 0) - static_cast<float>(low) : 0;
      return place >= -1 && place <= static_cast<float>(last + 1);
    }

    float start = 0, size = 0, count = 0;
    int64_t first = 0, end = 0, last;
  };

  // The whole pixels [first, end) along one side of a bin.
  struct Pixels {
    DEVICE_FUNCTION Pixels(const RegionPooling& pooling, float low, float high, int64_t bins,
                           int64_t bin, int64_t pixels) {
      const bool is_max = pooling.mode == RegionPooling::Mode::kMax;
      const float begin = is_max ? roundf(low * pooling.scale) : roundf(low) * pooling.scale;
      const float length = is_max ? fmaxf(roundf(high * pooling.scale) - begin + 1, 1)
                                  : fmaxf((roundf(high) + 1) * pooling.scale - begin, 0.1F);
      const float from = static_cast<float>(bin) * (length / static_cast<float>(bins));
      const float to = static_cast<float>(bin + 1) * (length / static_cast<float>(bins));
      first = Within(is_max ? floorf(from) + begin : floorf(from + begin), pixels);
      end = Within(is_max ? ceilf(to) + begin : ceilf(to + begin), pixels);
    }

    int64_t first = 0, end = 0;
  };

  template <typename Visit>
  DEVICE_FUNCTION void Interpolate(const Samples& down, const Samples& across, int64_t plane,
                                   const Visit& visit) const {
    const float share = 1 / (down.count * across.count);
    int64_t top = 0, bottom = 0, left = 0, right = 0;
    float v = 0, u = 0;
    for (int64_t i = down.first; i < down.end; ++i) {
      if (!down.Around(i, top, bottom, v)) continue;
      for (int64_t j = across.first; j < across.end; ++j) {
        if (!across.Around(j, left, right, u)) continue;
        visit(plane + top * shape.in_width + left, share * (1 - v) * (1 - u));
        visit(plane + top * shape.in_width + right, share * (1 - v) * u);
        visit(plane + bottom * shape.in_width + left, share * v * (1 - u));
        visit(plane + bottom * shape.in_width + right, share * v * u);
      }
    }
  }

  // Calls visit(element of X, weight) for each term of one element of the result.
  template <typename Visit>
  DEVICE_FUNCTION void ForEachTerm(int64_t element, const Visit& visit) const {
    const int64_t bins = shape.height * shape.width;
    const int64_t region = element / bins / shape.channels;
    const int64_t image = images[region];
    if (image < 0 || image >= shape.images) return;
    const int64_t row = element % bins / shape.width;
    const int64_t column = element % shape.width;
    const int64_t channel = shape.mode == RegionPooling::Mode::kPositionSensitive
                                ? element % shape.in_channels
                                : element / bins % shape.channels;
    const int64_t plane = (image * shape.in_channels + channel) * shape.in_height * shape.in_width;
    const Corners box(boxes, region);
    if (shape.mode == RegionPooling::Mode::kAlign) {
      return Interpolate(Samples(shape, box.top, box.bottom, shape.height, row, shape.in_height),
                         Samples(shape, box.left, box.right, shape.width, column, shape.in_width),
                         plane, visit);
    }
    const Pixels down(shape, box.top, box.bottom, shape.height, row, shape.in_height);
    const Pixels across(shape, box.left, box.right, shape.width, column, shape.in_width);
    const auto area = static_cast<float>((down.end - down.first) * (across.end - across.first));
    int64_t best = -1;
    for (int64_t i = down.first; i < down.end; ++i) {
      for (int64_t j = across.first; j < across.end; ++j) {
        const int64_t at = plane + i * shape.in_width + j;
        if (shape.mode != RegionPooling::Mode::kMax) {
          visit(at, 1 / area);
        } else if (best < 0 || x[at] > x[best] || std::isnan(x[at])) {
          best = at;
        }
      }
    }
    if (best >= 0) visit(best, 1.0F);
  }

  RegionPooling shape;
  TensorAs<Target, float> x, boxes;
  TensorAs<Target, int64_t> images;
};

template <typename Target, typename Number>
struct RegionPool {
  explicit RegionPool(const Binding& op) : bins(op), out(op, "Out"), items(op.Size("Out")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    float total = 0;
    bins.ForEachTerm(i, [&](int64_t at, float weight) { total += weight * bins.x[at]; });
    out.Set(i, total);
  }

  RegionBins<Target> bins;
  TensorAs<Target, float> out;
  int64_t items;
};

// An item is one channel of the result in one image, so no two items add to the same pixel.
template <typename Target, typename Number>
struct RegionPoolGrad {
  explicit RegionPoolGrad(const Binding& op)
      : bins(op),
        upstream(op, "Out@GRAD"),
        out(op, "X@GRAD"),
        items(bins.shape.images * bins.shape.channels),
        pixels(op.Size("X") / items) {}

  DEVICE_FUNCTION void operator()(int64_t item) const {
    const RegionPooling& shape = bins.shape;
    const int64_t count = shape.height * shape.width;
    for (int64_t i = 0; i < pixels; ++i) out.Set(item * pixels + i, 0.0F);
    for (int64_t region = 0; region < shape.regions; ++region) {
      if (bins.images[region] != item / shape.channels) continue;
      const int64_t first = (region * shape.channels + item % shape.channels) * count;
      for (int64_t i = first; i < first + count; ++i)
        bins.ForEachTerm(
            i, [&](int64_t at, float weight) { out.Set(at, out[at] + weight * upstream[i]); });
    }
  }

  RegionBins<Target> bins;
  TensorAs<Target, float> upstream, out;
  int64_t items, pixels;
};

template <typename Target>
void AddDetectionReferenceKernels(KernelRegistry& kernels) {
  Kernel greedy = PlainReferenceKernel<Target, GreedyNms>(NoFloat64);
  greedy.workspace = [](const OpView& op) { return op.Size("Valid") * int64_t{sizeof(int64_t)}; };
  kernels.Add("greedy_nms", greedy);
  const auto bind_passes = [](const Binding& op) {
    return InSequence({Target::Bind(op, MatrixNmsPass<Target>(op, false)),
                       Target::Bind(op, MatrixNmsPass<Target>(op, true))});
  };
  kernels.Add("matrix_nms_decay", {bind_passes, greedy.supports});
  kernels.Add("region_pool", PlainReferenceKernel<Target, RegionPool>(NoFloat64));
  kernels.Add("region_pool_grad", PlainReferenceKernel<Target, RegionPoolGrad>(NoFloat64));
}

}  // namespace shakedown

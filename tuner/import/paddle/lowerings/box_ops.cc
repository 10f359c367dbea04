// Lowers the ops that lay out anchors, and those that encode, decode and compare boxes.

#include <algorithm>
#include <cmath>

#include "tuner/import/paddle/lowerings/boxes.h"
#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

Reals PositiveNumbers(const PaddleCall& c, const std::string& name, bool may_be_empty = false) {
  constexpr size_t kMost = 256;
  Reals numbers = c.RealList(name);
  Require((may_be_empty || !numbers.empty()) && numbers.size() <= kMost &&
              std::ranges::all_of(numbers, [](double number) { return number > 0; }),
          "{} must have up to {} positive numbers", name, kMost);
  return numbers;
}

// The point [height, width, 1, 4] of each cell of a feature map, as (x, y, x, y).
Expr CellPoints(PaddleCall& c, const Expr& features, const Reals& steps, const Reals& origin) {
  Require(features.rank() == 4, "its input must have 4 dimensions");
  const Shape shape = {features.size(2), features.size(3), 1, 1};
  Exprs coordinates;
  for (int i = 0; i < 2; ++i)
    coordinates.push_back(Expand(
        Along(Affine(Float(c.builder().Arange(shape[1 - i])), steps[i], origin[i]), 1 - i, 4),
        shape));
  return Cat({coordinates[0], coordinates[1], coordinates[0], coordinates[1]}, 3);
}

void AddCentredBox(Reals& corners, double width, double height, double x = 0, double y = 0) {
  corners.insert(corners.end(), {x - width / 2, y - height / 2, x + width / 2, y + height / 2});
}

void SetAnchors(PaddleCall& c, const std::string& slot, const Expr& boxes) {
  const Reals variances = PositiveNumbers(c, "variances");
  c.Set(slot, boxes);
  c.Set("Variances", Expand(c.builder().Floats(variances, {4}), boxes.shape()));
}

Reals PriorCorners(const PaddleCall& c) {
  Reals ratios = {1};
  for (const double ratio : PositiveNumbers(c, "aspect_ratios", true)) {
    if (std::ranges::any_of(ratios, [&](double other) { return std::abs(ratio - other) < 1e-6; }))
      continue;
    ratios.push_back(ratio);
    if (c.Flag("flip", true)) ratios.push_back(1 / ratio);
  }
  const Reals smallest = PositiveNumbers(c, "min_sizes");
  const Reals largest = PositiveNumbers(c, "max_sizes", true);
  Require(largest.empty() || largest.size() == smallest.size(),
          "max_sizes must be as long as min_sizes");
  const size_t large_after = c.Flag("min_max_aspect_ratios_order") ? 0 : ratios.size() - 1;
  Reals corners;
  for (size_t size = 0; size < smallest.size(); ++size) {
    for (size_t i = 0; i < ratios.size(); ++i) {
      AddCentredBox(corners, smallest[size] * std::sqrt(ratios[i]),
                    smallest[size] / std::sqrt(ratios[i]));
      if (largest.empty() || i != large_after) continue;
      const double side = std::sqrt(smallest[size] * largest[size]);
      AddCentredBox(corners, side, side);
    }
  }
  return corners;
}

// Each size is repeated on a lattice inside the cell. Paddle spaces it in whole pixels.
Reals DenseCorners(const PaddleCall& c, const Reals& steps) {
  constexpr int64_t kMostDensity = 16;
  const Reals sizes = PositiveNumbers(c, "fixed_sizes");
  const Ints densities = c.Sizes("densities", static_cast<int>(sizes.size()), 1);
  Require(std::ranges::max(densities) <= kMostDensity, "a density is past the limit of {}",
          kMostDensity);
  const double cell = std::floor((steps[0] + steps[1]) / 2);
  Reals corners;
  for (size_t size = 0; size < sizes.size(); ++size) {
    const int64_t density = densities[size];
    const double shift = std::floor(cell / static_cast<double>(density));
    const auto place = [&](int64_t index) {
      return (shift - cell) / 2 + static_cast<double>(index) * shift;
    };
    for (const double ratio : PositiveNumbers(c, "fixed_ratios")) {
      for (int64_t i = 0; i < density * density; ++i)
        AddCentredBox(corners, sizes[size] * std::sqrt(ratio), sizes[size] / std::sqrt(ratio),
                      place(i % density), place(i / density));
    }
  }
  return corners;
}

// SSD's default boxes, as shares of the image's size.
void PriorBoxes(PaddleCall& c) {
  const Expr features = c.In("Input");
  const Expr image = c.In("Image");
  const auto width = static_cast<double>(image.size(3));
  const auto height = static_cast<double>(image.size(2));
  Reals steps = {c.Real("step_w", 0), c.Real("step_h", 0)};
  Require(steps[0] >= 0 && steps[1] >= 0, "a step cannot be negative");
  if (steps[0] == 0 || steps[1] == 0)
    steps = {width / static_cast<double>(features.size(3)),
             height / static_cast<double>(features.size(2))};
  const bool is_dense = c.op() == "density_prior_box";
  const Reals corners = is_dense ? DenseCorners(c, steps) : PriorCorners(c);
  const double offset = c.Real("offset", 0.5);
  Expr boxes = (CellPoints(c, features, steps, {offset * steps[0], offset * steps[1]}) +
                c.builder().Floats(corners, {std::ssize(corners) / 4, 4})) /
               c.builder().Floats({width, height, width, height}, {4});
  if (is_dense) boxes = Cat({AtLeast(BoxSides(boxes).low, 0), AtMost(BoxSides(boxes).high, 1)}, -1);
  if (c.Flag("clip", true)) boxes = Apply("clip", boxes, {{"min", 0.0}, {"max", 1.0}});
  SetAnchors(c, "Boxes", c.Flag("flatten_to_2d") ? Reshape(boxes, {-1, 4}) : boxes);
}

// Faster R-CNN's anchors, in pixels.
void RpnAnchors(PaddleCall& c) {
  const Reals steps = PositiveNumbers(c, "stride");
  Require(steps.size() == 2, "stride must have 2 numbers");
  Reals corners;
  for (const double ratio : PositiveNumbers(c, "aspect_ratios")) {
    const double width = std::round(std::sqrt(steps[0] * steps[1] / ratio));
    for (const double size : PositiveNumbers(c, "anchor_sizes"))
      AddCentredBox(corners, size / steps[0] * width - 1,
                    size / steps[1] * std::round(width * ratio) - 1);
  }
  const double offset = c.Real("offset", 0.5);
  SetAnchors(
      c, "Anchors",
      CellPoints(c, c.In("Input"), steps, {offset * (steps[0] - 1), offset * (steps[1] - 1)}) +
          c.builder().Floats(corners, {std::ssize(corners) / 4, 4}));
}

Expr CodeBoxes(PaddleCall& c) {
  const std::string kind = c.Text("code_type", "encode_center_size");
  Require(kind == "encode_center_size" || kind == "decode_center_size",
          "there is no code_type '{}'", kind);
  const int64_t axis = kind == "encode_center_size" ? 0 : c.Int("axis", 0);
  Require(axis == 0 || axis == 1, "axis must be 0 or 1");
  const double offset = c.Flag("box_normalized", true) ? 0 : 1;
  const Expr priors = Unsqueeze(c.In("PriorBox"), axis);
  const Expr variances = c.Has("PriorBoxVar") ? Unsqueeze(c.In("PriorBoxVar"), axis)
                         : c.RealList("variance").empty()
                             ? NumberFor(priors, 1)
                             : c.builder().Floats(c.RealList("variance"), {4});
  if (kind == "decode_center_size")
    return DecodedBoxes(priors, c.In("TargetBox") * variances, offset, INFINITY);
  const BoxSides prior(priors);
  const BoxSides target(Unsqueeze(c.In("TargetBox"), 1));
  return Cat({(target.Centre(0) - prior.Centre(offset)) / prior.Size(offset),
              Log(Abs(target.Size(offset) / prior.Size(offset)))},
             -1) /
         variances;
}

// X is [images, anchors * (4 + 1 + classes), height, width], after a channel of IoUs for each
// anchor.
void DecodeYolo(PaddleCall& c) {
  const Expr x = c.In();
  const Reals anchors = PositiveNumbers(c, "anchors");
  const int64_t count = std::ssize(anchors) / 2;
  const int64_t classes = c.Size("class_num");
  const int64_t first = c.Flag("iou_aware") ? count : 0;
  Require(x.rank() == 4 && x.size(1) == first + count * (5 + classes),
          "X does not have the channels of {} anchors and {} classes", count, classes);
  const Exprs parts =
      Split(MoveDim(Regroup(Slice(x, 1, first, INT64_MAX), 1, 1, {count, -1}), 2, -1), -1,
            {2, 2, 1, classes});
  Expr confidence = Sigmoid(parts[2]);
  if (first > 0) {
    const double share = c.Real("iou_aware_factor", 0.5);
    confidence =
        Pow(confidence, 1 - share) * Pow(Sigmoid(Unsqueeze(Slice(x, 1, 0, first), -1)), share);
  }
  const Expr image = Reshape(Flip(Float(c.In("ImgSize")), 1), {x.size(0), 1, 1, 1, 2});
  const Expr cells =
      c.builder().Floats({static_cast<double>(x.size(3)), static_cast<double>(x.size(2))}, {2});
  const double stretch = c.Real("scale_x_y", 1);
  const Expr corner = Squeeze(BoxSides(CellPoints(c, x, {1, 1}, {0, 0})).low, 2);
  const Expr centre =
      (corner + Affine(Sigmoid(parts[0]), stretch, (1 - stretch) / 2)) * image / cells;
  const Expr half = Exp(parts[1]) * c.builder().Floats(anchors, {count, 1, 1, 2}) * image /
                    (cells * (2 * static_cast<double>(c.Size("downsample_ratio"))));
  const Expr boxes = c.Flag("clip_bbox", true)
                         ? Cat({AtLeast(centre - half, 0), AtMost(centre + half, image - 1)}, -1)
                         : Cat({centre - half, centre + half}, -1);
  const Expr is_weak = confidence < c.Real("conf_thresh", 0.01);
  c.Set("Boxes", Regroup(Where(is_weak, 0, boxes), 1, 3, {-1}));
  c.Set("Scores", Regroup(Where(is_weak, 0, confidence * Sigmoid(parts[3])), 1, 3, {-1}));
}

Expr PairwiseOverlaps(PaddleCall& c) {
  const double offset = c.Flag("box_normalized", true) ? 0 : 1;
  const BoxSides a(Unsqueeze(c.In(), 1));
  const BoxSides b(Unsqueeze(c.In("Y"), 0));
  const auto area = [](const Expr& size) { return Select(size, -1, 0) * Select(size, -1, 1); };
  const Expr common = area(AtLeast(AtMost(a.high, b.high) - AtLeast(a.low, b.low) + offset, 0));
  return common / (area(a.Size(offset)) + area(b.Size(offset)) - common + 1e-10);
}

// ImInfo has the height, the width and the scale of the image.
Expr ClipToImage(PaddleCall& c) {
  const Expr info = c.In("ImInfo");
  if (info.size(0) != 1)
    Fail(ErrorType::kUnimplemented,
         "variable-length (LoD) sequences are supported only for a batch of 1");
  const Expr size = Apply(
      "round", Flip(Slice(Select(info, 0, 0), 0, 0, 2), 0) / Select(Select(info, 0, 0), 0, 2));
  return ClippedBoxes(c.In("Input"), size - 1);
}

}  // namespace

void AddBoxLowerings(PaddleLowerings& ops) {
  ops.Add("prior_box density_prior_box", PaddleLowering{PriorBoxes});
  ops.Add("anchor_generator", PaddleLowering{RpnAnchors});
  ops.Add("box_coder", CodeBoxes, "OutputBox");
  ops.Add("yolo_box", PaddleLowering{DecodeYolo});
  ops.Add("iou_similarity", PairwiseOverlaps);
  ops.Add("box_clip", ClipToImage, "Output");
}

}  // namespace shakedown

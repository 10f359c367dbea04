// Lowers the ops of two-stage detectors that propose regions, route them to levels, and pool them.

#include <algorithm>
#include <cmath>

#include "tuner/import/paddle/lowerings/boxes.h"
#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

// Whether each box of [images, boxes, 4] is large enough. `info` has each image's height and width.
Expr IsLargeEnough(PaddleCall& c, const Expr& boxes, const Expr& info, double offset) {
  const BoxSides sides(boxes);
  const Expr size = c.Has("ImInfo") ? sides.Size(0) / Slice(info, 2, 2, 3) + 1 : sides.Size(offset);
  Expr passes = size >= std::max(c.Real("min_size"), 1.0);
  if (offset > 0) passes = passes & (sides.Centre(offset) <= Flip(Slice(info, 2, 0, 2), 2));
  return Reduce("reduce_all", passes, {2}, false);
}

void ProposeRegions(PaddleCall& c) {
  const double offset = c.Flag("pixel_offset", true) ? 1 : 0;
  const Expr info = Unsqueeze(c.In(c.Has("ImInfo") ? "ImInfo" : "ImShape"), 1);
  const int64_t images = info.size(0);
  const Expr scores = Reshape(MoveDim(c.In("Scores"), 1, -1), {images, -1});
  const int64_t before = c.Int("pre_nms_topN");
  const BestScores best(scores, c.builder().Full({}, 1, DType::kBool), before > 0 ? before : -1);
  const auto of_anchors = [&](const char* slot) {
    return IndexSelect(Reshape(c.In(slot), {scores.size(1), 4}), 0, best.places);
  };
  const Expr deltas =
      Gather(Reshape(MoveDim(c.In("BboxDeltas"), 1, -1), {images, scores.size(1), 4}), 1,
             Unsqueeze(best.places, 2));
  Expr boxes = DecodedBoxes(of_anchors("Anchors"), deltas * of_anchors("Variances"), offset,
                            std::log(1000.0 / 16));
  boxes = ClippedBoxes(boxes, Flip(Slice(info, 2, 0, 2), 2) - offset);
  Expr kept = IsLargeEnough(c, boxes, info, offset);
  int64_t most = kept.size(1);
  if (c.Real("nms_thresh") > 0) {
    if (c.Int("post_nms_topN") > 0) most = std::min(most, c.Int("post_nms_topN"));
    kept = c.builder().Emit("greedy_nms", {{"Boxes", boxes.id()}, {"Valid", kept.id()}},
                            {{"threshold", c.Real("nms_thresh")},
                             {"eta", c.Real("eta", 1)},
                             {"pixel_offset", offset > 0},
                             {"limit", most}});
  }
  const TruePlaces found(kept, most);
  // An image with no proposal gets one of zeros.
  const Expr count = Unsqueeze(found.count, 1);
  const JoinedImages joined(c, c.builder().Arange(most) < AtLeast(count, 1));
  const auto rows = [&](const Expr& x) {
    return joined.Rows(Where(Unsqueeze(count, 2) > 0, Gather(x, 1, Unsqueeze(found.places, 2)), 0));
  };
  c.Set("RpnRois", rows(boxes));
  c.Set("RpnRoiProbs", rows(Unsqueeze(best.scores, 2)));
  c.Set("RpnRoisNum", joined.Counts());
}

// Each region goes to the level of the feature pyramid that suits its size.
void DistributeRegions(PaddleCall& c) {
  constexpr int64_t kMostLevels = 32;
  const Expr regions = c.In("FpnRois");
  const Expr counts = c.Optional("RoisNum");
  const Expr images = ImagesOfRegions(c, regions, counts);
  const int64_t lowest = c.Sizes("min_level", 1, 0)[0];
  const int64_t highest = c.Sizes("max_level", 1, lowest)[0];
  Require(highest - lowest < kMostLevels, "it takes at most {} levels", kMostLevels);
  const BoxSides sides(regions);
  const Expr size = sides.Size(c.Flag("pixel_offset", true) ? 1 : 0);
  const Expr area = Where(Reduce("reduce_any", sides.Size(0) < 0, {1}, false), 0,
                          Select(size, 1, 0) * Select(size, 1, 1));
  // A level starts where floor(log2(ratio) + refer_level) reaches it.
  const Expr ratio = Sqrt(area) / static_cast<double>(c.Size("refer_scale")) + 1e-6;
  const auto reaches = [&](int64_t level) {
    return ratio >= std::exp2(static_cast<double>(level) - c.Real("refer_level"));
  };
  Exprs per_level;
  Exprs per_image;
  Expr restore = FullLike(images, 0);
  Expr before = NumberFor(images, 0);
  for (int64_t level = lowest; level <= highest; ++level) {
    Expr belongs = images >= 0;
    if (level > lowest) belongs = belongs & reaches(level);
    if (level < highest) belongs = belongs & ~reaches(level + 1);
    const TruePlaces found(belongs, regions.size(0));
    per_level.push_back(c.bounds().WithRows(IndexSelect(regions, 0, found.places), found.count));
    per_image.push_back(RegionsPerImage(c, images, belongs, counts ? counts.elements() : 1));
    restore = Where(belongs, Cumsum(Cast(belongs, DType::kInt64), 0) + (before - 1), restore);
    before = before + found.count;
  }
  c.SetList("MultiFpnRois", per_level);
  c.SetList("MultiLevelRoIsNum", per_image);
  c.Set("RestoreIndex", c.bounds().WithRows(Unsqueeze(Cast(restore, DType::kInt32), 1),
                                            c.bounds().LengthsOf(regions)[0]));
}

// It keeps the best regions of the whole batch, and lists them by image.
void CollectRegions(PaddleCall& c) {
  const Exprs regions = c.List("MultiLevelRois");
  Exprs scores = c.List("MultiLevelScores");
  const Exprs counts =
      c.Has("MultiLevelRoIsNum") ? c.List("MultiLevelRoIsNum") : Exprs(regions.size());
  Require(scores.size() == regions.size() && counts.size() == regions.size(),
          "each level needs regions and scores");
  Exprs images;
  for (size_t i = 0; i < regions.size(); ++i) {
    images.push_back(ImagesOfRegions(c, regions[i], counts[i]));
    scores[i] = Reshape(scores[i], images[i].shape());
  }
  const Expr all = Cat(images, 0);
  const BestScores best(Cat(scores, 0), all >= 0, c.Size("post_nms_topN"));
  const Exprs sorted = c.builder().EmitAll(
      "argsort", {{"X", Where(best.valid, IndexSelect(all, 0, best.places), INT32_MAX).id()}});
  const Expr kept = IndexSelect(Cat(regions, 0), 0, IndexSelect(best.places, 0, sorted[1]));
  c.Set("FpnRois", c.bounds().WithRows(kept, Sum(Cast(best.valid, DType::kInt64))));
  c.Set("RoisNum", RegionsPerImage(c, sorted[0], best.valid, counts[0] ? counts[0].elements() : 1));
}

Expr PoolRegions(PaddleCall& c) {
  const Expr x = c.In();
  const Expr regions = c.In("ROIs");
  const Expr counts = c.Optional("RoisNum");
  if (!counts && x.size(0) != 1)
    Fail(ErrorType::kUnimplemented,
         "without RoisNum, variable-length (LoD) regions are supported only for a batch of 1");
  Require(!counts || counts.elements() == x.size(0),
          "RoisNum must have a count for each of {} images", x.size(0));
  const char* const mode = c.op() == "roi_align"  ? "align"
                           : c.op() == "roi_pool" ? "max"
                                                  : "position_sensitive";
  const Expr pooled = c.Plain("region_pool",
                              {{"X", x.id()},
                               {"Boxes", Detach(regions).id()},
                               {"Images", ImagesOfRegions(c, regions, counts).id()}},
                              {{"mode", mode}})[0];
  Require(pooled.size(1) == c.Int("output_channels", pooled.size(1)),
          "X does not have output_channels for each bin");
  return c.bounds().WithRows(pooled, c.bounds().LengthsOf(regions)[0]);
}

}  // namespace

void AddRegionLowerings(PaddleLowerings& ops) {
  ops.Add("generate_proposals generate_proposals_v2", PaddleLowering{ProposeRegions, {}, true});
  ops.Add("distribute_fpn_proposals", PaddleLowering{DistributeRegions, {}, true});
  ops.Add("collect_fpn_proposals", PaddleLowering{CollectRegions, {}, true});
  ops.Add("roi_align roi_pool psroi_pool",
          PaddleLowering{PaddleLowerings::Giving(PoolRegions), {}, true});
}

}  // namespace shakedown

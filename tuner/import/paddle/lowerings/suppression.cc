// Lowers the kinds of non-maximum suppression. Each plans for the most boxes that it can keep.

#include <algorithm>

#include "tuner/import/paddle/lowerings/boxes.h"
#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

// The best boxes of each class in each image, as [images, classes, candidates].
struct ClassCandidates {
  // Scores is [images, classes, boxes]. For a second stage it is [regions, classes], and each class
  // has a box of its own.
  explicit ClassCandidates(PaddleCall& c) : by_region(c.TypeOf("Scores").rank() == 2) {
    const Expr all_boxes = c.In("BBoxes");
    Expr all = c.In("Scores");
    Require(all_boxes.rank() == 3 && all_boxes.size(2) == 4 && (by_region || all.rank() == 3),
            "BBoxes must be [..., ..., 4]");
    const int64_t classes = all.size(1);
    const Expr labels = Reshape(c.builder().Arange(classes), {1, classes, 1});
    Expr counts = ~Equal(labels, static_cast<double>(c.Int("background_label", 0)));
    if (by_region) {
      const Expr per_image = c.Optional("RoisNum");
      const Expr images =
          Reshape(c.builder().Arange(per_image ? per_image.elements() : 1), {-1, 1, 1});
      Require(all_boxes.size(1) == classes, "BBoxes must have a box for each of {} classes",
              classes);
      // The two have one length, but may have different bounds.
      const int64_t regions = std::min(all.size(0), all_boxes.size(0));
      counts = counts & Equal(images, Slice(ImagesOfRegions(c, all, per_image), 0, 0, regions));
      all = Unsqueeze(Transpose(Slice(all, 0, 0, regions), 0, 1), 0);
    } else {
      c.Ignore("RoisNum");
      Require(all_boxes.size(0) == all.size(0) && all_boxes.size(1) == all.size(2),
              "Scores must have a score for each box");
      if (c.bounds().LengthsOf(all)[2]) counts = counts & c.bounds().IsData(all, 2);
    }
    const BestScores best(all, counts & (all > c.Real("score_threshold")), c.Int("nms_top_k"));
    scores = best.scores;
    valid = best.valid;
    rows = by_region ? best.places * static_cast<double>(classes) + labels
                     : best.places + Reshape(c.builder().Arange(all.size(0)) *
                                                 static_cast<double>(all.size(2)),
                                             {-1, 1, 1});
    boxes = IndexSelect(Reshape(all_boxes, {-1, 4}), 0, rows);
  }

  // Runs one of our ops on each class of each image.
  Expr Run(const std::string& op, const Attributes& attributes) const {
    return Reshape(boxes.builder().Emit(op,
                                        {{"Boxes", Regroup(boxes, 0, 1, {-1}).id()},
                                         {"Valid", Regroup(valid, 0, 1, {-1}).id()}},
                                        attributes),
                   valid.shape());
  }

  bool by_region;
  Expr scores;
  Expr valid;
  // Where each is in BBoxes as a list of boxes.
  Expr rows;
  Expr boxes;
};

Expr OfAllClasses(const Expr& x) { return Regroup(x, 1, 2, {-1}); }

// Writes a row [label, score, box] for each of the candidates at `places` [images, detections].
void ReportDetections(PaddleCall& c, const ClassCandidates& candidates, const Expr& scores,
                      const Expr& places, const Expr& valid) {
  const auto pick = [&](const Expr& x) { return Unsqueeze(Gather(OfAllClasses(x), 1, places), 2); };
  const Expr labels = Combine("elementwise_floordiv", places,
                              NumberFor(places, static_cast<double>(scores.size(2))));
  const Expr boxes = Gather(OfAllClasses(candidates.boxes), 1, Unsqueeze(places, 2));
  const JoinedImages joined(c, valid);
  c.Set("Out", joined.Rows(Cat({Float(Unsqueeze(labels, 2)), pick(scores), boxes}, 2)));
  if (c.Count("Index") > 0) c.Set("Index", joined.Rows(Cast(pick(candidates.rows), DType::kInt32)));
  c.Set(c.op() == "matrix_nms" ? "RoisNum" : "NmsRoisNum", joined.Counts());
}

// The detections are ordered by class, and within it by score, or in a second stage by region.
void MulticlassNms(PaddleCall& c) {
  const ClassCandidates candidates(c);
  const int64_t most = c.Int("keep_top_k");
  const Expr kept =
      OfAllClasses(candidates.Run("greedy_nms", {{"threshold", c.Real("nms_threshold", 0.3)},
                                                 {"eta", c.Real("nms_eta", 1)},
                                                 {"pixel_offset", !c.Flag("normalized", true)},
                                                 {"limit", most}}));
  const BestScores best(OfAllClasses(candidates.scores), kept, most);
  Expr order = best.places;
  if (candidates.by_region) {
    const Expr label = Combine("elementwise_floordiv", order,
                               NumberFor(order, static_cast<double>(candidates.scores.size(2))));
    order = label * static_cast<double>(c.TypeOf("Scores").elements()) +
            Gather(OfAllClasses(candidates.rows), 1, order);
  }
  const Expr sorted =
      c.builder().EmitAll("argsort", {{"X", Where(best.valid, order, 0x1p62).id()}})[1];
  ReportDetections(c, candidates, candidates.scores, Gather(best.places, 1, sorted), best.valid);
}

void MatrixNms(PaddleCall& c) {
  const ClassCandidates candidates(c);
  const Expr scores =
      candidates.scores *
      candidates.Run("matrix_nms_decay", {{"gaussian", c.Flag("use_gaussian")},
                                          {"sigma", c.Real("gaussian_sigma", 2)},
                                          {"pixel_offset", !c.Flag("normalized", true)}});
  const BestScores best(OfAllClasses(scores),
                        OfAllClasses(candidates.valid & (scores > c.Real("post_threshold", 0))),
                        c.Int("keep_top_k"));
  ReportDetections(c, candidates, scores, best.places, best.valid);
}

// The boxes come sorted.
void PlainNms(PaddleCall& c) {
  const Expr boxes = c.In("Boxes");
  const Expr kept =
      c.builder().Emit("greedy_nms",
                       {{"Boxes", Unsqueeze(boxes, 0).id()},
                        {"Valid", Reshape(c.bounds().IsData(boxes, 0), {1, -1}).id()}},
                       {{"threshold", c.Real("iou_threshold", 1)}, {"keeps_empty", true}});
  const TruePlaces found(Reshape(kept, {-1}), boxes.size(0));
  c.Set("KeepBoxesIdxs", c.bounds().WithRows(found.places, found.count));
}

}  // namespace

void AddSuppressionLowerings(PaddleLowerings& ops) {
  ops.Add("multiclass_nms multiclass_nms2 multiclass_nms3",
          PaddleLowering{MulticlassNms, {}, true});
  ops.Add("matrix_nms", PaddleLowering{MatrixNms, {}, true});
  ops.Add("nms", PaddleLowering{PlainNms, {}, true});
}

}  // namespace shakedown

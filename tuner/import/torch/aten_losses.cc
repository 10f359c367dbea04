// Lowers the losses and distances of torch.nn.functional.
#include <cfloat>
#include <numbers>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

enum LossReduction { kNoReduction, kMeanOfLosses, kSumOfLosses };

Expr Reduced(AtenCall& c, const Expr& losses) {
  const int64_t reduction = c.Int("reduction", kMeanOfLosses);
  return reduction == kNoReduction   ? losses
         : reduction == kSumOfLosses ? Sum(losses)
                                     : Mean(losses);
}

Expr Weighted(AtenCall& c, const Expr& losses) {
  return c.Has("weight") ? losses * c.Tensor("weight") : losses;
}

Expr ClassesLast(const Expr& x) {
  return x.rank() == 1 ? Unsqueeze(x, 0) : Unmerged(MoveDim(x, 1, -1));
}

Expr SoftCrossEntropy(AtenCall& c, double smoothing) {
  const int dim = c.Self().rank() == 1 ? 0 : 1;
  Expr terms = Apply("log_softmax", c.Self(), {{"axis", dim}}) *
               Affine(c.Tensor("target"), smoothing - 1,
                      -smoothing / static_cast<double>(c.Self().size(dim)));
  if (c.Has("weight")) terms = terms * Along(c.Tensor("weight"), dim, terms.rank());
  return Reduced(c, Sum(terms, {dim}));
}

// Each loss is divided before the sum, so that replicas and micro-batches add up their partial
// values only at the end of the step. A batch in which no label counts has a mean of 0, not NaN.
Exprs ClassLoss(AtenCall& c) {
  const Expr target = c.Tensor("target");
  const double smoothing = c.Real("label_smoothing", 0);
  const int64_t ignored = c.Int("ignore_index", -100);
  if (target.is_float()) return {SoftCrossEntropy(c, smoothing)};
  const Expr scores = ClassesLast(c.Self());
  const Expr labels = Reshape(Cast(target, DType::kInt64), scores.ShapeWith(-1, 1));
  const Expr counts = Combine("not_equal", labels, NumberFor(labels, static_cast<double>(ignored)));
  const Expr valid_labels = Where(counts, labels, 0);
  Expr losses = c.op() == "cross_entropy_loss"
                    ? c.builder().Emit("softmax_with_cross_entropy",
                                       {{"Logits", scores.id()}, {"Label", labels.id()}},
                                       {{"ignore_index", ignored}})
                    : Where(counts, -Gather(scores, -1, valid_labels), 0);
  Expr weights = Float(counts);
  if (c.Has("weight")) {
    weights = weights * IndexSelect(c.Tensor("weight"), 0, valid_labels);
    losses = losses * weights;
  }
  if (smoothing > 0) {
    const Expr spread = Mean(Weighted(c, Apply("log_softmax", scores, {{"axis", -1}})), {-1}, true);
    losses = losses * (1 - smoothing) - Where(counts, spread, 0) * smoothing;
  }
  const Expr total = Sum(weights);
  if (c.Int("reduction", kMeanOfLosses) != kMeanOfLosses)
    return {Reduced(c, Reshape(losses, target.shape())), total};
  return {Sum(losses / AtLeast(total, FLT_MIN)), total};
}

Expr Residual(AtenCall& c) { return c.Operand("self") - c.Operand("target"); }

Expr Huber(AtenCall& c, double delta) {
  const Expr size = Abs(Residual(c));
  return Where(size < delta, Pow(size, 2) * 0.5, Affine(size, delta, -0.5 * delta * delta));
}

// As in PyTorch, a logarithm is at least -100, and the gradient's divisor at least 1e-12.
Expr BinaryCrossEntropy(AtenCall& c) {
  const Expr x = Detach(c.Self());
  const Expr target = c.Tensor("target");
  const Expr losses =
      (target - 1) * AtLeast(Apply("log1p", -x), -100) - target * AtLeast(Log(x), -100);
  return Reduced(
      c, Weighted(c, losses + (c.Self() - x) * Detach((x - target) / AtLeast(x * (1 - x), 1e-12))));
}

Expr Distance(const Expr& x, const Expr& y, double order, double epsilon, bool keep = false) {
  return VectorNorm(x - y + epsilon, order, {-1}, keep);
}

Expr PairwiseDistances(const Expr& x, const Expr& y, double order) {
  return Distance(Unsqueeze(x, -2), Unsqueeze(y, -3), order, 0);
}

Expr TripletLoss(AtenCall& c) {
  const auto distance = [&](const char* x, const char* y) {
    return Distance(c.Tensor(x), c.Tensor(y), c.Real("p", 2), c.Real("eps", 1e-6));
  };
  Expr negative = distance("anchor", "negative");
  if (c.Flag("swap")) negative = ExtremeOfTwo(negative, distance("positive", "negative"), false);
  return Reduced(c, AtLeast(distance("anchor", "positive") - negative + c.Real("margin", 1), 0));
}

Expr PoissonLoss(AtenCall& c) {
  const Expr x = c.Self();
  const Expr target = Float(c.Tensor("target"));
  const double epsilon = c.Real("eps");
  const Expr losses = c.Flag("log_input") ? Exp(x) - target * x : x - target * Log(x + epsilon);
  if (!c.Flag("full")) return Reduced(c, losses);
  const Expr large = AtLeast(target, 1);
  return Reduced(
      c, losses + Where(target > 1,
                        large * Log(large) - large + Log(large * (2 * std::numbers::pi)) * 0.5, 0));
}

void AddDistances(AtenLowerings& ops) {
  ops.Add("cosine_similarity", [](AtenCall& c) {
    const Shape shape = Broadcast(c.Tensor("x1").shape(), c.Tensor("x2").shape());
    const Ints dim = {c.Int("dim", 1)};
    const auto unit = [&](const char* name) {
      const Expr x = Expand(c.Tensor(name), shape);
      const Expr length = VectorNorm(x, 2, dim, true);
      return x / WithGradientOf(AtLeast(length, c.Real("eps", 1e-8)), length);
    };
    return Sum(unit("x1") * unit("x2"), dim);
  });
  ops.Add("pairwise_distance", [](AtenCall& c) {
    return Distance(c.Tensor("x1"), c.Tensor("x2"), c.Real("p", 2), c.Real("eps", 1e-6),
                    c.Flag("keepdim"));
  });
  ops.Add("cdist _cdist_forward", [](AtenCall& c) {
    c.Ignore({"compute_mode"});
    return PairwiseDistances(c.Tensor("x1"), c.Tensor("x2"), c.Real("p", 2));
  });
  ops.Add("pdist _pdist_forward", [](AtenCall& c) {
    const Expr all = PairwiseDistances(c.Self(), c.Self(), c.Real("p", 2));
    Require(all.size(0) <= 4096, "it takes at most 4096 rows");
    Exprs rows;
    for (int64_t i = 0; i < all.size(0); ++i)
      rows.push_back(Slice(Select(all, 0, i), 0, i + 1, INT64_MAX));
    return Cat(rows, 0);
  });
}

}  // namespace

void AddLosses(AtenLowerings& ops) {
  AddDistances(ops);
  ops.Add("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward",
          ClassLoss);
  ops.Add("mse_loss", [](AtenCall& c) { return Reduced(c, Pow(Residual(c), 2)); });
  ops.Add("l1_loss", [](AtenCall& c) { return Reduced(c, Abs(Residual(c))); });
  ops.Add("huber_loss", [](AtenCall& c) { return Reduced(c, Huber(c, c.Real("delta", 1))); });
  ops.Add("smooth_l1_loss", [](AtenCall& c) {
    const double beta = c.Real("beta", 1);
    return Reduced(c, beta == 0 ? Abs(Residual(c)) : Huber(c, beta) / beta);
  });
  ops.Add("binary_cross_entropy", BinaryCrossEntropy);
  ops.Add("binary_cross_entropy_with_logits", [](AtenCall& c) {
    const Expr target = c.Tensor("target");
    Expr surprise = -LogSigmoid(c.Self());
    if (c.Has("pos_weight")) surprise = surprise * ((c.Tensor("pos_weight") - 1) * target + 1);
    return Reduced(c, Weighted(c, (1 - target) * c.Self() + surprise));
  });
  ops.Add("kl_div", [](AtenCall& c) {
    const Expr target = c.Tensor("target");
    return Reduced(c, c.Flag("log_target") ? Exp(target) * (target - c.Self())
                                           : XLogY(target, target) - target * c.Self());
  });
  ops.Add("soft_margin_loss",
          [](AtenCall& c) { return Reduced(c, -LogSigmoid(c.Self() * c.Tensor("target"))); });
  ops.Add("margin_ranking_loss", [](AtenCall& c) {
    return Reduced(c, AtLeast((c.Tensor("input2") - c.Tensor("input1")) * c.Tensor("target") +
                                  c.Real("margin", 0),
                              0));
  });
  ops.Add("hinge_embedding_loss", [](AtenCall& c) {
    const Expr target = c.Tensor("target");
    return Reduced(c, Where(Equal(target, 1), 0, AtLeast(c.Real("margin", 1) - c.Self(), 0)) +
                          Where(Equal(target, -1), 0, c.Self()));
  });
  ops.Add("cosine_embedding_loss", [](AtenCall& c) {
    const Expr x = c.Tensor("input1");
    const Expr y = c.Tensor("input2");
    const Expr cosine =
        Sum(x * y, {-1}) / Sqrt((Sum(x * x, {-1}) + 1e-12) * (Sum(y * y, {-1}) + 1e-12));
    const Expr target = c.Tensor("target");
    return Reduced(c, Where(Equal(target, 1), 1 - cosine,
                            Where(Equal(target, -1), AtLeast(cosine - c.Real("margin", 0), 0), 0)));
  });
  ops.Add("triplet_margin_loss", TripletLoss);
  ops.Add("poisson_nll_loss", PoissonLoss);
}

}  // namespace shakedown::aten

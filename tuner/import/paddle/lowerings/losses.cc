// Lowers the losses that we lack.

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

// Stands for the logarithm of 0, and keeps gradients finite.
constexpr double kImpossible = -1e30;
constexpr int64_t kMostUnrolledFrames = 4096;

std::string ReductionOf(const PaddleCall& c) {
  std::string reduction = c.Text("reduction", "mean");
  Require(
      reduction == "none" || reduction == "mean" || reduction == "sum" || reduction == "batchmean",
      "there is no reduction '{}'", reduction);
  return reduction;
}

Expr KlDivergence(PaddleCall& c) {
  const Expr x = c.In();
  const Expr target = c.In("Target");
  const Expr losses =
      c.Flag("log_target")
          ? Exp(target) * (target - x)
          : Where(target <= 0, 0, target * (Log(Where(target <= 0, 1, target)) - x));
  const std::string reduction = ReductionOf(c);
  if (reduction == "batchmean") return Sum(losses) / static_cast<double>(x.size(0));
  return reduction == "none" ? losses : reduction == "sum" ? Sum(losses) : Mean(losses);
}

void NegativeLogLikelihood(PaddleCall& c) {
  const std::string reduction = ReductionOf(c);
  const Exprs results =
      CallAtenForAll("nll_loss_forward", {{"self", c.In()},
                                          {"target", c.In("Label")},
                                          {"weight", c.Optional("Weight")},
                                          {"reduction", int64_t{reduction == "none"   ? 0
                                                                : reduction == "mean" ? 1
                                                                                      : 2}},
                                          {"ignore_index", c.Int("ignore_index", -100)}});
  c.Set("Out", results[0]);
  c.Set("Total_weight", results.at(1));
}

// `pos_weight` has the label applied already: it is (weight - 1) * label + 1.
Expr WeightedSigmoidEntropy(PaddleCall& c) {
  const Expr x = c.In();
  const Expr label = c.In("Label");
  const Expr counts =
      ~Equal(Cast(label, DType::kInt64), static_cast<double>(c.Int("ignore_index", -100)));
  Expr surprise = -LogSigmoid(x);
  if (c.Has("pos_weight")) surprise = surprise * c.In("pos_weight");
  const Expr losses = Where(counts, (1 - label) * x + surprise, 0);
  return c.Flag("normalize") ? losses / AtLeast(Sum(Float(counts)), 1e-5) : losses;
}

// A label's path through the default tree is the binary digits of label + num_classes.
Expr HierarchicalSigmoid(PaddleCall& c) {
  const Expr label = Reshape(c.In("Label"), {-1, 1});
  Expr nodes;
  Expr bits;
  if (c.Has("PathTable")) {
    nodes = c.In("PathTable");
    bits = c.In("PathCode");
  } else {
    const int64_t classes = c.Int("num_classes", 2);
    Require(classes >= 2 && classes <= INT32_MAX, "num_classes cannot be {}", classes);
    Ints powers = {1};
    while (2 * powers.back() <= classes - 1) powers.push_back(2 * powers.back());
    const Expr shifted = Combine("elementwise_floordiv", label + static_cast<double>(classes),
                                 c.builder().Indices(powers, {std::ssize(powers)}));
    bits = Remainder(shifted, NumberFor(shifted, 2));
    nodes = Combine("elementwise_floordiv", shifted, NumberFor(shifted, 2)) - 1;
  }
  const Expr rows = AtLeast(nodes, 0);
  Expr scores = Sum(IndexSelect(c.In("W"), 0, rows) * Unsqueeze(c.In(), 1), {-1});
  if (c.Has("Bias")) scores = scores + IndexSelect(Reshape(c.In("Bias"), {-1}), 0, rows);
  // As in Paddle, each place past the end of a path adds log 2.
  scores = Where(nodes >= 0, Apply("clip", scores, {{"min", -40.0}, {"max", 40.0}}), 0);
  return Sum(Apply("softplus", scores) - scores * Float(bits), {1}, true);
}

// log(sum(exp)) over equally shaped terms.
Expr LogAdd(Exprs terms) {
  for (Expr& term : terms) term = Unsqueeze(term, -1);
  const Expr all = Cat(terms, -1);
  const Expr largest = Reduce("reduce_max", Detach(all), {-1}, true);
  return Squeeze(Log(Sum(Exp(all - largest), {-1}, true)) + largest, -1);
}

// The forward algorithm of CTC, unrolled over the frames of Logits [frames, batch, classes]. The
// states are the labels with a blank around each.
Expr CtcLoss(PaddleCall& c) {
  if (!c.Has("LogitsLength"))
    Fail(ErrorType::kUnimplemented, "variable-length (LoD) sequences are not supported");
  const Expr logits = c.In("Logits");
  Require(logits.rank() == 3 && logits.size(0) <= kMostUnrolledFrames,
          "Logits must be [frames, batch, classes], with at most {} frames", kMostUnrolledFrames);
  const auto blank = static_cast<double>(c.Int("blank", 0));
  Require(blank >= 0 && blank < static_cast<double>(logits.size(2)),
          "blank must be one of the classes");
  const Expr frames = Reshape(c.In("LogitsLength"), {-1, 1});
  const Expr count = Reshape(c.In("LabelLength"), {-1, 1});
  const Expr labels =
      Where(c.builder().Arange(c.In("Label").size(1)) < count, c.In("Label"), blank);
  const Expr states =
      Pad(Regroup(Pad(Unsqueeze(labels, 2), 2, 1, 0, blank), 1, 2, {-1}), 1, 0, 1, blank);
  const Expr may_skip = ~Equal(states, Pad(states, 1, 2, -2, -1));
  const Expr emissions = Gather(Apply("log_softmax", logits), 2, Unsqueeze(states, 0));
  Expr scores = Where(c.builder().Arange(states.size(1)) < 2, Select(emissions, 0, 0), kImpossible);
  for (int64_t frame = 1; frame < logits.size(0); ++frame) {
    const Expr arriving =
        LogAdd({scores, Pad(scores, 1, 1, -1, kImpossible),
                Where(may_skip, Pad(scores, 1, 2, -2, kImpossible), kImpossible)});
    scores =
        Where(frames > static_cast<double>(frame), arriving + Select(emissions, 0, frame), scores);
  }
  const Expr padded = Pad(scores, 1, 1, 0, kImpossible);
  const Expr total = LogAdd({Gather(padded, 1, count * 2), Gather(padded, 1, count * 2 + 1)});
  // Too few frames for the labels give 0.
  const Expr loss = Where(total < kImpossible / 2, 0, -total);
  return c.Flag("norm_by_times") ? WithGradientOf(loss, loss / frames) : loss;
}

// The forward algorithm of the RNN transducer on [batch, frames, labels + 1, classes], unrolled
// over the diagonals frame + label.
Expr TransducerLoss(PaddleCall& c) {
  const Expr chances = c.In("input");
  Require(chances.rank() == 4 && chances.size(1) + chances.size(2) <= kMostUnrolledFrames,
          "input must be [batch, frames, labels + 1, classes], with at most {} frames and labels",
          kMostUnrolledFrames);
  const Expr last_frame = Reshape(c.In("input_lengths"), {-1, 1}) - 1;
  const Expr count = Reshape(c.In("label_lengths"), {-1, 1});
  const Expr places = c.builder().Arange(chances.size(2));
  const Expr labels = Where(places < count, Pad(c.In("label"), 1, 0, 1), 0);
  const Expr blanks = Select(chances, 3, c.Int("blank", 0));
  Expr emissions = Squeeze(Gather(chances, 3, Reshape(labels, {labels.size(0), 1, -1, 1})), 3);
  // FastEmit changes only the gradient.
  emissions = WithGradientOf(emissions, emissions * (1 + c.Real("fastemit_lambda", 0)));
  Expr scores = Expand(Where(places < 1, NumberFor(chances, 0), kImpossible), labels.shape());
  Expr total = Float(FullLike(count, 0));
  for (int64_t diagonal = 0; diagonal + 1 < chances.size(1) + chances.size(2); ++diagonal) {
    const Expr frame = Reshape(AtMost(AtLeast(static_cast<double>(diagonal) - places, 0),
                                      static_cast<double>(chances.size(1) - 1)),
                               {1, 1, -1});
    const Expr waiting = scores + Squeeze(Gather(blanks, 1, frame), 1);
    total = Where(Equal(last_frame + count, static_cast<double>(diagonal)),
                  Gather(waiting, 1, count), total);
    scores = LogAdd(
        {waiting, Pad(scores + Squeeze(Gather(emissions, 1, frame), 1), 1, 1, -1, kImpossible)});
  }
  return Reshape(-total, {-1});
}

}  // namespace

void AddLossLowerings(PaddleLowerings& ops) {
  ops.Add("kldiv_loss", KlDivergence, "Loss");
  ops.Add("nll_loss", PaddleLowering{NegativeLogLikelihood});
  ops.Add("sigmoid_cross_entropy_with_logits",
          PaddleLowering{PaddleLowerings::Giving(WeightedSigmoidEntropy), [](const PaddleCall& c) {
                           return c.Has("pos_weight") || c.Flag("normalize");
                         }});
  ops.Add(
      "log_loss",
      [](PaddleCall& c) {
        const Expr x = c.In("Predicted");
        const Expr label = c.In("Labels");
        return (label - 1) * Log(1 + c.Real("epsilon") - x) - label * Log(x + c.Real("epsilon"));
      },
      "Loss");
  ops.Add("hierarchical_sigmoid", HierarchicalSigmoid);
  ops.Add("warpctc", CtcLoss, "Loss");
  ops.Add("warprnnt", TransducerLoss, "loss");
}

}  // namespace shakedown

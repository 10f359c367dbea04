#include <algorithm>
#include <set>

#include "graph/builder.h"
#include "graph/half_float.h"
#include "graph/passes/use_def.h"
#include "ops/common/broadcast.h"
#include "ops/fusion/fusion.h"
#include "ops/matmul/matmul.h"
#include "ops/softmax/cross_entropy.h"

namespace shakedown {

namespace {

// A multiple of the tensor cores' tiles, as in Megatron-LM and llm.c.
constexpr int64_t kVocabularyMultiple = 64;

// Copies of the ops of a loss head, since adding ops moves the program's.
struct LossHead {
  Op logits;
  Op loss;
  Op loss_gradient;
  // The matmuls that read the logits' gradient. Where a weight's bf16 gradient is only cast to
  // fp32, its matmul here has the result of that cast.
  std::vector<Op> gradients;
  // Positions in the program: of those ops with their views and casts, and of the ops between them
  // that need their results.
  std::set<int64_t> replaced;
  std::set<int64_t> delayed;
  // Broadcasts that only ask for the shape of such a result.
  std::set<int64_t> broadcasts;
  // Forward ops after all of those that need their results, such as the sum over micro-batches.
  std::set<int64_t> followers;
  ValueId logits_gradient = kNoValue;
};

class HeadMatcher {
 public:
  HeadMatcher(const Program& program, const FusionOptions& options)
      : program_(program), chains_(program), kept_(KeptValues(program, options)) {}

  std::optional<LossHead> Match(const Op& gradient) {
    const OpView view(program_, gradient);
    const Op* const loss = chains_.Producer(view.Operand("Softmax"));
    if (!IsUsualCrossEntropy(view) || view.Int("split_ring") >= 0 || loss == nullptr ||
        loss->def->name != "softmax_with_cross_entropy" || loss->recomputed)
      return std::nullopt;
    const OpView forward(program_, *loss);
    if (!IsUsualCrossEntropy(forward) || SoleUser(view.Operand("Softmax")) == nullptr ||
        forward.Operand("Label") != view.Operand("Label") ||
        forward.Int("ignore_index") != view.Int("ignore_index") ||
        forward.Type("Loss").dtype != DType::kFloat32)
      return std::nullopt;
    head_ = {.loss = Take(*loss), .loss_gradient = Take(gradient)};
    const bool matches = FindLogits(forward) && FindGradients(view) && FindDelayed();
    return matches ? std::optional(head_) : std::nullopt;
  }

 private:
  const Op& Take(const Op& op) {
    taken_.push_back(&op);
    return op;
  }
  const Op* SoleUser(ValueId value) const {
    return chains_.Users(value).size() == 1 && !kept_[value] ? chains_.Users(value)[0] : nullptr;
  }
  static bool PassesOn(const Op* op) {
    return op != nullptr && (op->def->view || op->Is(Trait::kCast));
  }

  bool FindLogits(const OpView& loss) {
    for (ValueId value = loss.Operand("Logits"); SoleUser(value) != nullptr;) {
      const Op* const producer = chains_.Producer(value);
      if (producer == nullptr) break;
      const OpView op(program_, Take(*producer));
      if (PassesOn(producer)) {
        value = producer->inputs[0][0];
        continue;
      }
      if (!IsOneGemm(op) || op.Has("Bias") || op.Has("Addend")) break;
      head_.logits = *producer;
      shape_ = MatmulShape::Of(op);
      dtype_ = op.Type("X").dtype;
      return !shape_.transpose_x && shape_.n == loss.Dims("Logits").back() &&
             AccumulationType(dtype_) == DType::kFloat32;
    }
    return false;
  }

  bool FindGradients(const OpView& gradient) {
    ValueId value = gradient.Operand("Logits@GRAD");
    while (PassesOn(SoleUser(value))) value = Take(*SoleUser(value)).outputs[0][0];
    head_.logits_gradient = value;
    if (kept_[value] || program_.type(value) != TensorType{dtype_, {shape_.m, shape_.n}})
      return false;
    for (const Op* const user : chains_.Users(value)) {
      const OpView op(program_, *user);
      if (op.def().name != "matmul_v2" || op.Rank("X") != 2 || op.Rank("Y") != 2 ||
          op.Operand("X") == op.Operand("Y"))
        return false;
      // A weight's gradient sums over the tokens, and the input's over the classes.
      if (op.Bool("trans_x") ? op.Bool("trans_y") : op.Operand("X") != value) return false;
      head_.gradients.push_back(Take(*user));
      if (op.Bool("trans_x") && dtype_ == DType::kBFloat16)
        TakeUpcast(head_.gradients.back().outputs[0][0]);
    }
    return !head_.gradients.empty();
  }

  void TakeUpcast(ValueId& result) {
    std::vector<const Op*> path = {SoleUser(result)};
    while (path.back() != nullptr && path.back()->def->view)
      path.push_back(SoleUser(path.back()->outputs[0][0]));
    if (path.back() == nullptr || !path.back()->Is(Trait::kCast) ||
        program_.type(path.back()->outputs[0][0]).dtype != DType::kFloat32)
      return;
    for (const Op* const op : path) result = Take(*op).outputs[0][0];
  }

  static bool AnyIsMarked(const Values& values, const std::vector<bool>& marks) {
    return std::ranges::any_of(values, [&](ValueId value) { return marks[value]; });
  }

  bool MayBeDelayed(const Op& op) const {
    if (op.Is(Trait::kCollective) || IsConditional(op)) return false;
    const Values outputs = Flatten(op.outputs);
    return std::ranges::none_of(program_.state, [&](const State& state) {
      return std::ranges::count(outputs, state.out) > 0;
    });
  }

  bool FindDelayed() {
    std::vector<bool> late(program_.values.size());
    for (const Op* const op : taken_) head_.replaced.insert(op - program_.ops.data());
    std::vector<bool> delayed = late;
    for (int64_t index = *head_.replaced.begin(); index <= *head_.replaced.rbegin(); ++index) {
      const Op& op = program_.ops[index];
      if (head_.replaced.contains(index)) {
        if (AnyIsMarked(DataInputs(op), delayed)) return false;
      } else if (AnyIsMarked(DataInputs(op), late)) {
        if (!MayBeDelayed(op)) return false;
        head_.delayed.insert(index);
        for (const ValueId output : Flatten(op.outputs)) delayed[output] = true;
      } else {
        if (!AnyIsMarked(AllInputs(op), late)) continue;
        if (!op.Is(Trait::kBroadcast)) return false;
        head_.broadcasts.insert(index);
        continue;
      }
      for (const ValueId output : Flatten(op.outputs)) late[output] = true;
    }
    for (int64_t index = *head_.replaced.rbegin() + 1; index < std::ssize(program_.ops); ++index) {
      const Op& op = program_.ops[index];
      if (op.role != Role::kForward || !AnyIsMarked(AllInputs(op), late)) continue;
      if (!MayBeDelayed(op)) return false;
      head_.followers.insert(index);
      for (const ValueId output : Flatten(op.outputs)) late[output] = true;
    }
    return !late[OpView(program_, head_.loss_gradient).Operand("Loss@GRAD")];
  }

  const Program& program_;
  UseDef chains_;
  std::vector<bool> kept_;
  LossHead head_;
  std::vector<const Op*> taken_;
  MatmulShape shape_;
  DType dtype_ = DType::kFloat32;
};

// Appends the ops that replace a head. Run pairs each of their results with the value that it is.
class HeadEmitter {
 public:
  HeadEmitter(Builder& builder, const LossHead& head, const FusionOptions& options)
      : builder_(builder), head_(head), shape_(MatmulShape::Of(View(head.logits))) {
    const DType dtype = View(head.logits).Type("X").dtype;
    padded_ = IsHalfPrecision(dtype) && shape_.n % 8 != 0 ? RoundUp(shape_.n, kVocabularyMultiple)
                                                          : shape_.n;
    const int64_t chunks = CeilDiv(shape_.m * padded_ * SizeOf(dtype), options.most_logit_bytes);
    const int64_t rows = RoundUp(CeilDiv(shape_.m, chunks), 8);
    for (int64_t left = shape_.m; left > 0; left -= rows) sections_.push_back(std::min(rows, left));
    for (const Op& op : builder.program().ops) {
      if (op.def->view) viewed_[op.outputs[0][0]] = op.inputs[0][0];
    }
  }

  std::map<ValueId, ValueId> Run() && {
    builder_.Follow(head_.loss_gradient);
    builder_.SetScope(head_.logits.scope);
    Values losses;
    std::vector<Values> gradients(head_.gradients.size());
    for (size_t chunk = 0; chunk < sections_.size(); ++chunk) {
      const ValueId logits =
          builder_.Emit("matmul_v2",
                        {{"X", ChunksOf(head_.logits.inputs[0][0])[chunk]},
                         {"Y", Padded(head_.logits.inputs[1][0], shape_.transpose_y ? 0 : 1)}},
                        {{"trans_y", shape_.transpose_y}});
      const OpView old = View(head_.loss_gradient);
      const OpView entropy =
          builder_.Add("cross_entropy_with_gradient",
                       {{"Logits", logits},
                        {"Label", old.Operand("Label")},
                        {"Loss@GRAD", old.Operand("Loss@GRAD")}},
                       {{"first_row", static_cast<int64_t>(chunk) * sections_[0]},
                        {"classes", shape_.n},
                        {"ignore_index", old.Int("ignore_index")}});
      losses.push_back(entropy.Operand("Loss"));
      const ValueId upstream = entropy.Operand("Logits@GRAD");
      for (size_t i = 0; i < gradients.size(); ++i)
        gradients[i].push_back(GradientOfChunk(head_.gradients[i], upstream, chunk));
    }
    Finish(Joined(losses), head_.loss.outputs[0][0]);
    for (size_t i = 0; i < gradients.size(); ++i) FinishGradient(head_.gradients[i], gradients[i]);
    return std::move(results_);
  }

 private:
  OpView View(const Op& op) const { return {builder_.program(), op}; }

  ValueId BaseOf(ValueId value) const {
    while (viewed_.contains(value)) value = viewed_.at(value);
    return value;
  }

  const Values& ChunksOf(ValueId tokens) {
    Values& chunks = chunks_[BaseOf(tokens)];
    if (!chunks.empty()) return chunks;
    chunks = {
        Reshaped(builder_, tokens, {shape_.m, builder_.TypeOf(tokens).elements() / shape_.m})};
    if (sections_.size() > 1)
      chunks = builder_.Add("split", {{"X", chunks}}, {{"axis", 0}, {"sections", sections_}})
                   .Operands("Out");
    return chunks;
  }

  ValueId Padded(ValueId weight, int axis) {
    if (padded_ == shape_.n) return weight;
    const auto [entry, is_new] = padded_weights_.try_emplace({BaseOf(weight), axis});
    if (!is_new) return entry->second;
    TensorType rest = builder_.TypeOf(weight);
    rest.shape[axis] = padded_ - shape_.n;
    const ValueId zeros =
        builder_.Emit("fill_constant", {}, {{"shape", rest.shape}, {"dtype", Code(rest.dtype)}});
    return entry->second =
               builder_.Emit("concat", {{"X", Values{weight, zeros}}}, {{"axis", axis}});
  }

  ValueId Joined(const Values& chunks) {
    return chunks.size() == 1 ? chunks[0] : builder_.Emit("concat", {{"X", chunks}}, {{"axis", 0}});
  }

  ValueId GradientOfChunk(const Op& matmul, ValueId upstream, size_t chunk) {
    const ValueId x = matmul.inputs[0][0];
    const ValueId y = matmul.inputs[1][0];
    if (!View(matmul).Bool("trans_x")) {
      const ValueId weight = Padded(y, View(matmul).Bool("trans_y") ? 1 : 0);
      return builder_.Emit("matmul_v2", {{"X", upstream}, {"Y", weight}}, matmul.attributes);
    }
    const bool first = x == head_.logits_gradient;
    const ValueId tokens = ChunksOf(first ? y : x)[chunk];
    Values& total = totals_[&matmul];
    const ValueId sum = builder_.Emit(
        "fused_matmul",
        {{"X", first ? upstream : tokens}, {"Y", first ? tokens : upstream}, {"Addend", total}},
        {{"trans_x", true}, {"fp32_out", true}});
    total = {sum};
    return sum;
  }

  void FinishGradient(const Op& matmul, const Values& chunks) {
    const ValueId old = matmul.outputs[0][0];
    if (!View(matmul).Bool("trans_x")) return Finish(Joined(chunks), old);
    ValueId total = chunks.back();
    if (padded_ != shape_.n) {
      const int64_t axis = matmul.inputs[0][0] == head_.logits_gradient ? 0 : 1;
      total = builder_.Emit("slice", {{"Input", total}},
                            {{"axes", Ints{axis}}, {"starts", Ints{0}}, {"ends", Ints{shape_.n}}});
    }
    Finish(CastTo(builder_, total, builder_.TypeOf(old).dtype), old);
  }

  void Finish(ValueId value, ValueId old) {
    results_[builder_.Emit("reshape2", {{"X", value}}, {{"shape", builder_.TypeOf(old).shape}})] =
        old;
  }

  Builder& builder_;
  const LossHead& head_;
  MatmulShape shape_;
  int64_t padded_ = 0;
  Ints sections_;
  std::map<ValueId, ValueId> viewed_;
  std::map<ValueId, Values> chunks_;
  std::map<std::pair<ValueId, int>, ValueId> padded_weights_;
  std::map<const Op*, Values> totals_;
  std::map<ValueId, ValueId> results_;
};

void ReplaceHead(Program& program, const LossHead& head, const OpRegistry& registry,
                 const FusionOptions& options) {
  const int64_t count = std::ssize(program.ops);
  Builder builder(registry, std::move(program));
  const std::map<ValueId, ValueId> results = HeadEmitter(builder, head, options).Run();
  program = std::move(builder).FinishUnverified();
  std::vector<Op> old = std::exchange(program.ops, {});
  for (const int64_t index : head.followers) old[index].role = Role::kBackward;
  for (const int64_t index : head.broadcasts) {
    Op& op = old[index];
    op.attributes[op.def->shape_attribute] = program.type(op.outputs[0][0]).shape;
    op.inputs[1].clear();
  }
  for (int64_t index = 0; index < count; ++index) {
    if (!head.replaced.contains(index) && !head.delayed.contains(index))
      program.ops.push_back(std::move(old[index]));
    if (index != *head.replaced.rbegin()) continue;
    for (Op& added : std::span(old).subspan(count)) {
      ValueId& result = added.outputs[0][0];
      if (results.contains(result)) result = results.at(result);
      program.ops.push_back(std::move(added));
    }
    for (const int64_t later : head.delayed) {
      old[later].role = Role::kBackward;
      program.ops.push_back(std::move(old[later]));
    }
  }
}

}  // namespace

void FuseLossHeads(Program& program, const OpRegistry& registry, const FusionOptions& options) {
  // Each try reads the whole program, and few programs have even two heads.
  constexpr int kMostTries = 8;
  int tries = 0;
  for (size_t index = 0; index < program.ops.size() && tries < kMostTries; ++index) {
    if (program.ops[index].def->name != "softmax_with_cross_entropy_grad") continue;
    ++tries;
    if (const std::optional<LossHead> head =
            HeadMatcher(program, options).Match(program.ops[index]))
      ReplaceHead(program, *head, registry, options);
  }
}

}  // namespace shakedown

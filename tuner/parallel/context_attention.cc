#include "tuner/parallel/context_attention.h"

#include "graph/passes/rewriter.h"
#include "ops/common/broadcast.h"
#include "tuner/parallel/reshard.h"

namespace shakedown {
namespace {

// The dimensions of the sequence and of the heads: in Q, K, V and Out, and in Mask and LogSumExp.
constexpr int kPositions = 1;
constexpr int kHeads = 2;
constexpr int kScoreHeads = 1;
constexpr int kScoreQueries = 2;

// The inputs of one attention op, by slot.
using AttentionInputs = std::map<std::string, ValueId>;

class ContextAttention {
 public:
  ContextAttention(const Program& program, const OpRegistry& registry, const AxisSharding& axis)
      : source_(program),
        axis_(axis),
        halves_(axis.mirrored ? 2 : 1),
        rewriter_(registry, program),
        builder_(rewriter_.builder()) {}

  Program Run(ContextMode mode) && {
    return rewriter_.Run([&](const Op& op) {
      if (!op.Is(Trait::kAttention)) return rewriter_.Copy(op);
      const OpView view(source_, op);
      const Values results = mode == ContextMode::kUlysses     ? ByHeads(view)
                             : mode == ContextMode::kAllGather ? OnGatheredKeys(view)
                             : view.Has("Out@GRAD")            ? RingGradient(view)
                                                               : Ring(view);
      for (size_t i = 0; const ValueId output : Flatten(op.outputs))
        rewriter_.Replace(output, results.at(i++));
    });
  }

 private:
  ValueId Input(const OpView& op, std::string_view slot) const {
    return rewriter_.Mapped(op.Operand(slot));
  }

  ValueId Reshard(ValueId value, Placement from, Placement to) {
    Shape global = builder_.TypeOf(value).shape;
    if (from.is_shard()) global[from.dimension] *= axis_.size;
    return EmitReshard(builder_, axis_, value, global, from, to);
  }

  Values Halves(ValueId value, int dimension) {
    if (halves_ == 1) return {value};
    return builder_.Add("split", {{"X", value}}, {{"axis", dimension}, {"num", halves_}})
        .Operands("Out");
  }
  ValueId Joined(const Values& halves, int dimension) {
    return halves.size() == 1 ? halves[0]
                              : builder_.Emit("concat", {{"X", halves}}, {{"axis", dimension}});
  }
  void Accumulate(ValueId& total, ValueId addend) {
    total = total == kNoValue ? addend : builder_.Emit("sum", {{"X", Values{total, addend}}});
  }
  Values PassedOn(const Values& values) {
    return builder_.Add("collective_permute", {{"X", values}}, {{"ring_id", axis_.group_id}})
        .Operands("Out");
  }

  Values Attend(const OpView& op, const AttentionInputs& inputs, const Attributes& changes) {
    Arguments arguments;
    for (const auto& [slot, value] : inputs) arguments.emplace_back(slot, value);
    return rewriter_.Clone(op.op(), arguments, changes);
  }

  // Where each half of this rank's queries starts in the sequence.
  Values QueryStarts(const OpView& op) {
    const int64_t length = op.Dims("Q")[kPositions] / halves_;
    Ints starts;
    for (int64_t piece = 0; piece < axis_.pieces(); ++piece) starts.push_back(piece * length);
    const ValueId all = builder_.Emit("assign_value", {},
                                      {{"shape", Ints{axis_.pieces()}},
                                       {"dtype", Code(DType::kInt32)},
                                       {"int32_values", starts}});
    return Halves(Reshard(all, {}, Placement::Shard(0)), 0);
  }

  // For each half of the queries, all inputs except K and V.
  std::vector<AttentionInputs> QueryBlocks(const OpView& op) {
    std::vector<AttentionInputs> blocks(halves_);
    const auto add = [&](const char* slot, int dimension) {
      if (FindSlot(op.def().inputs, slot) < 0 || !op.Has(slot)) return;
      const bool broadcasts = op.Dims(slot)[dimension] == 1;
      const Values halves =
          broadcasts ? Values(halves_, Input(op, slot)) : Halves(Input(op, slot), dimension);
      for (int64_t half = 0; half < halves_; ++half) blocks[half][slot] = halves[half];
    };
    for (const char* slot : {"Q", "Out", "Out@GRAD"}) add(slot, kPositions);
    for (const char* slot : {"Mask", "LogSumExp"}) add(slot, kScoreQueries);
    if (!op.Has("FirstQuery") && !op.Has("EndQuery")) return blocks;
    const Values starts = QueryStarts(op);
    for (const char* slot : {"FirstQuery", "EndQuery"}) {
      for (int64_t half = 0; half < halves_ && op.Has(slot); ++half)
        blocks[half][slot] =
            builder_.Emit("elementwise_sub", {{"X", Input(op, slot)}, {"Y", starts[half]}});
    }
    return blocks;
  }

  int64_t HalfAttribute(int64_t half) const { return axis_.mirrored ? half : -1; }

  Values OnGatheredKeys(const OpView& op) {
    const Placement own = Placement::Shard(kPositions);
    const ValueId keys = Reshard(Input(op, "K"), own, {});
    const ValueId values = Reshard(Input(op, "V"), own, {});
    std::vector<Values> results(Flatten(op.op().outputs).size());
    for (int64_t half = 0; AttentionInputs & inputs : QueryBlocks(op)) {
      inputs.insert({{"K", keys}, {"V", values}});
      const Values block =
          Attend(op, inputs, {{"cp_hop", -1}, {"query_half", HalfAttribute(half++)}});
      for (size_t i = 0; i < block.size(); ++i) results[i].push_back(block[i]);
    }
    if (!op.Has("Out@GRAD"))
      return {Joined(results[0], kPositions), Joined(results[1], kScoreQueries)};
    const auto scattered = [&](const Values& addends) {
      ValueId total = kNoValue;
      for (const ValueId addend : addends) Accumulate(total, addend);
      return Reshard(total, Placement::Partial(), own);
    };
    Values gradients = {Joined(results[0], kPositions), scattered(results[1]),
                        scattered(results[2])};
    if (op.Has("Scores@GRAD")) gradients.push_back(Joined(results[3], kScoreQueries));
    return gradients;
  }

  // Calls visit(query half, key half, results, whether it is the query half's last block) for each
  // block in turn, and then end_hop(hop). The next keys travel meanwhile.
  template <typename Visit, typename EndHop>
  void GoRound(const OpView& op, const Visit& visit, const EndHop& end_hop) {
    std::vector<AttentionInputs> queries = QueryBlocks(op);
    Values held = Halves(Input(op, "K"), kPositions);
    std::ranges::copy(Halves(Input(op, "V"), kPositions), std::back_inserter(held));
    for (int64_t hop = 0; hop < axis_.size; ++hop) {
      const bool is_last = hop + 1 == axis_.size;
      const Values next = is_last ? Values() : PassedOn(held);
      for (int64_t query = 0; query < halves_; ++query) {
        // Every early piece of the sequence comes before every late one.
        const int64_t key_halves = op.Bool("causal") ? query + 1 : halves_;
        for (int64_t key = 0; key < key_halves; ++key) {
          queries[query]["K"] = held[key];
          queries[query]["V"] = held[halves_ + key];
          const Attributes block = {{"cp_hop", hop},
                                    {"query_half", HalfAttribute(query)},
                                    {"key_half", HalfAttribute(key)}};
          visit(query, key, Attend(op, queries[query], block), is_last && key + 1 == key_halves);
        }
      }
      end_hop(hop);
      held = next;
    }
  }

  Values Ring(const OpView& op) {
    Values outs(halves_, kNoValue);
    Values log_sum_exps = outs;
    const auto merge = [&](int64_t half, int64_t /*key*/, const Values& block, bool is_last) {
      const ValueId out = CastTo(builder_, block[0], DType::kFloat32);
      if (outs[half] == kNoValue) {
        outs[half] = out;
        log_sum_exps[half] = block[1];
        return;
      }
      const Values merged =
          Flatten(builder_
                      .Add("attention_shares", {{"X", log_sum_exps[half]}, {"Y", block[1]}},
                           {{"last", is_last}})
                      .op()
                      .outputs);
      log_sum_exps[half] = merged[0];
      outs[half] = builder_.Emit("elementwise_mul", {{"X", outs[half]}, {"Y", merged[1]}});
      Accumulate(outs[half], builder_.Emit("elementwise_mul", {{"X", out}, {"Y", merged[2]}}));
      if (is_last) outs[half] = CastTo(builder_, outs[half], op.Type("Out").dtype);
    };
    GoRound(op, merge, [](int64_t /*hop*/) {});
    return {Joined(outs, kPositions), Joined(log_sum_exps, kScoreQueries)};
  }

  // The gradients of another rank's keys and values follow them round, and so reach that rank.
  Values RingGradient(const OpView& op) {
    Values of_queries(halves_, kNoValue);
    Values of_scores = of_queries;
    Values of_held(2 * halves_, kNoValue);
    Values of_own;
    Values arriving;
    const auto add = [&](int64_t query, int64_t key, const Values& block, bool is_last) {
      Accumulate(of_queries[query], CastTo(builder_, block[0], DType::kFloat32));
      if (is_last) of_queries[query] = CastTo(builder_, of_queries[query], op.Type("Q").dtype);
      Accumulate(of_held[key], block[1]);
      Accumulate(of_held[halves_ + key], block[2]);
      if (op.Has("Scores@GRAD")) Accumulate(of_scores[query], block[3]);
    };
    const auto add_arriving = [&](Values& totals) {
      for (size_t i = 0; i < arriving.size(); ++i) Accumulate(totals[i], arriving[i]);
    };
    GoRound(op, add, [&](int64_t hop) {
      add_arriving(of_held);
      (hop == 0 ? of_own : arriving) = hop == 0 ? of_held : PassedOn(of_held);
      std::ranges::fill(of_held, kNoValue);
    });
    add_arriving(of_own);
    const auto middle = of_own.begin() + halves_;
    Values gradients = {Joined(of_queries, kPositions),
                        Joined({of_own.begin(), middle}, kPositions),
                        Joined({middle, of_own.end()}, kPositions)};
    if (op.Has("Scores@GRAD")) gradients.push_back(Joined(of_scores, kScoreQueries));
    return gradients;
  }

  // The backward pass finds here what the forward pass has exchanged already.
  ValueId ShardedByHeads(ValueId value) {
    const auto [known, is_new] = by_heads_.try_emplace(value);
    if (is_new)
      known->second = Reshard(value, Placement::Shard(kPositions), Placement::Shard(kHeads));
    return known->second;
  }

  Values ByHeads(const OpView& op) {
    const Placement positions = Placement::Shard(kPositions);
    const Placement heads = Placement::Shard(kHeads);
    const Placement queries = Placement::Shard(kScoreQueries);
    const Placement score_heads = Placement::Shard(kScoreHeads);
    AttentionInputs inputs;
    for (const Slot& slot : op.def().inputs) {
      if (!op.Has(slot.name)) continue;
      const Shape& shape = op.Dims(slot.name);
      ValueId& value = inputs[slot.name] = Input(op, slot.name);
      if (slot.name == "Mask") {
        value = Reshard(value, shape[kScoreQueries] > 1 ? queries : Placement(),
                        shape[kScoreHeads] > 1 ? score_heads : Placement());
      } else if (slot.name == "LogSumExp") {
        value = by_heads_.at(value);
      } else if (shape.size() == 4) {
        value = ShardedByHeads(value);
      }
    }
    Attributes changes = ShardOfDraws(op, axis_, score_heads);
    changes.insert({{"cp_ring", -1}, {"cp_size", 1}, {"cp_hop", -1}});
    Values results = Attend(op, inputs, changes);
    if (!op.Has("Out@GRAD")) {
      const ValueId out = Reshard(results[0], heads, positions);
      by_heads_[out] = results[0];
      // The gradient reads LogSumExp as it is sharded by heads, so this stand-in is dead code.
      const ValueId statistics = Reshaped(builder_, results[1], op.Dims("LogSumExp"));
      by_heads_[statistics] = results[1];
      return {out, statistics};
    }
    for (size_t i = 0; i < results.size(); ++i)
      results[i] =
          i < 3 ? Reshard(results[i], heads, positions) : Reshard(results[i], score_heads, queries);
    return results;
  }

  const Program& source_;
  const AxisSharding& axis_;
  int64_t halves_;
  Rewriter rewriter_;
  Builder& builder_;
  std::map<ValueId, ValueId> by_heads_;
};

}  // namespace

Program ExpandContextAttention(const Program& program, const OpRegistry& registry,
                               const AxisSharding& axis, ContextMode mode) {
  return ContextAttention(program, registry, axis).Run(mode);
}

}  // namespace shakedown

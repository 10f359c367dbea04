#include "tuner/parallel/token_dispatch.h"

#include <cmath>

#include "graph/gradient_builder.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/use_def.h"
#include "ops/common/broadcast.h"

namespace shakedown {
namespace {

ShardingRule ExchangeSharding(const OpView& op) {
  const std::string rows = Letters(op.Rank("Slots") - 1) + ".";
  return {.of_slot = {{"Experts", rows},
                      {"Slots", rows},
                      {"Received", rows},
                      {"X", rows + "x"},
                      {"Out", rows + "x"}},
          .linear = op.Has("X")};
}

ValueId Dispatched(Builder& builder, ValueId rows, ValueId slots, int64_t slots_per_token) {
  return builder.Emit("dispatch_tokens", {{"X", rows}, {"Slots", slots}},
                      {{"slots", slots_per_token}});
}

ValueId Combined(Builder& builder, ValueId buffer, ValueId slots) {
  return builder.Emit("combine_tokens", {{"X", buffer}, {"Slots", slots}});
}

// Whether the op treats each row of its tensors by itself, whatever their number. A row is a token
// with one choice, and `rank` dimensions count them.
bool WorksOnRows(const OpView& op, int rank) {
  if (op.def().view || op.def().random || !op.def().sharding || !op.def().shape_attribute.empty() ||
      !(op.Is(Trait::kElementwise) || op.Is(Trait::kDataMovement)))
    return false;
  return std::ranges::all_of(op.def().sharding(op).of_slot, [&](const auto& slot) {
    return !op.Has(slot.first) ||
           (op.Rank(slot.first) == rank + 1 && slot.second.substr(0, rank) == Letters(rank));
  });
}

class Dispatch {
 public:
  Dispatch(const Program& forward, const OpRegistry& registry, const MeshAxis& axis,
           double capacity)
      : source_(forward),
        axis_(axis),
        capacity_(capacity),
        chains_(forward),
        rewriter_(registry, forward),
        builder_(rewriter_.builder()),
        choices_(forward.ops.size(), kNoValue) {
    FindMixtures();
  }

  Program Run() && {
    return rewriter_.Run([&](const Op& op) {
      const ValueId choices = ChoicesOf(&op);
      if (choices == kNoValue) return rewriter_.Copy(op);
      const Routing& routing = RoutingOf({source_, op}, choices);
      const Arguments inputs = rewriter_.InputsOf(op, [&](const Slot& slot, ValueId value) {
        if (op.Is(Trait::kExpertMatmul) && slot.name != "X")
          return slot.name == "W" ? rewriter_.Mapped(value) : routing.received;
        return BufferOf(value, choices, routing);
      });
      Attributes changes;
      if (op.Is(Trait::kExpertMatmul)) changes["filled_slots"] = source_.type(choices).shape.back();
      const Values results = rewriter_.Clone(op, inputs, changes);
      for (size_t i = 0; const ValueId output : Flatten(op.outputs)) {
        const ValueId buffer = buffers_[{output, choices}] =
            builder_.Name(results[i++], source_.name(output) + "@dispatched");
        const auto is_outside = [&](const Op* user) { return ChoicesOf(user) != choices; };
        if (std::ranges::any_of(chains_.Users(output), is_outside))
          rewriter_.Replace(output, Combined(builder_, buffer, routing.slots));
      }
    });
  }

 private:
  struct Routing {
    ValueId slots;
    ValueId received;
  };

  ValueId ChoicesOf(const Op* op) const {
    return op == nullptr ? kNoValue : choices_[op - source_.ops.data()];
  }

  // An op is part of a mixture if it reads only what that gives, and leads to another of its
  // matmuls.
  void FindMixtures() {
    for (size_t i = 0; i < source_.ops.size(); ++i) {
      const OpView op(source_, source_.ops[i]);
      const Values inputs = AllInputs(op.op());
      if (op.Is(Trait::kExpertMatmul)) {
        choices_[i] = op.Operand("Experts");
      } else if (const ValueId first =
                     inputs.empty() ? kNoValue : ChoicesOf(chains_.Producer(inputs[0]));
                 first != kNoValue) {
        const auto is_inside = [&](ValueId input) {
          return ChoicesOf(chains_.Producer(input)) == first;
        };
        if (std::ranges::all_of(inputs, is_inside) && WorksOnRows(op, source_.type(first).rank()))
          choices_[i] = first;
      }
    }
    for (auto i = std::ssize(source_.ops) - 1; i >= 0; --i) {
      if (choices_[i] == kNoValue || source_.ops[i].Is(Trait::kExpertMatmul)) continue;
      const auto leads_on = [&](ValueId output) {
        return std::ranges::any_of(chains_.Users(output),
                                   [&](const Op* user) { return ChoicesOf(user) == choices_[i]; });
      };
      if (std::ranges::none_of(Flatten(source_.ops[i].outputs), leads_on)) choices_[i] = kNoValue;
    }
  }

  // At worst every token of every rank chooses as many of one rank's experts as it can.
  const Routing& RoutingOf(const OpView& op, ValueId choices) {
    const int64_t experts = op.Is(Trait::kExpertMatmul) ? op.Dims("W")[0] : 0;
    if (const auto known = routings_.find(choices); known != routings_.end()) {
      Require(experts == 0 || experts == experts_.at(choices),
              "ep needs the layers of a mixture to have the same number of experts");
      return known->second;
    }
    experts_[choices] = experts;
    const int64_t chosen = source_.type(choices).shape.back();
    int64_t slots = axis_.size * std::min(chosen, experts / axis_.size);
    if (capacity_ > 0)
      slots =
          std::min(slots, static_cast<int64_t>(std::ceil(capacity_ * static_cast<double>(chosen))));
    const OpView route = builder_.Add("route_choices", {{"Experts", rewriter_.Mapped(choices)}},
                                      {{"experts", experts}, {"slots", std::max(slots, chosen)}});
    return routings_[choices] = {route.Operand("Slots"), route.Operand("Received")};
  }

  ValueId BufferOf(ValueId value, ValueId choices, const Routing& routing) {
    const auto [buffer, is_new] = buffers_.try_emplace({value, choices});
    if (is_new)
      buffer->second = Dispatched(builder_, rewriter_.Mapped(value), routing.slots,
                                  builder_.TypeOf(routing.received).shape.back());
    return buffer->second;
  }

  const Program& source_;
  const MeshAxis& axis_;
  double capacity_;
  UseDef chains_;
  Rewriter rewriter_;
  Builder& builder_;
  // By op: the experts that the tokens of its mixture chose, or kNoValue.
  Values choices_;
  // These two are by those choices, and the last by a value and its choices.
  std::map<ValueId, Routing> routings_;
  std::map<ValueId, int64_t> experts_;
  std::map<std::pair<ValueId, ValueId>, ValueId> buffers_;
};

}  // namespace

// Slots says where each choice goes in the buffer that this rank sends, and Received which of this
// rank's experts each slot that it receives is for.
void DefineTokenExchange(OpRegistry& registry) {
  const auto with_slots = [](Shape shape, size_t from_end, int64_t slots) {
    shape[shape.size() - from_end] = slots;
    return shape;
  };
  const Traits traits = {Trait::kCollective, Trait::kTokenExchange};
  registry.Add({.name = "route_choices",
                .inputs = {"Experts"},
                .outputs = {"Slots", "Received"},
                .defaults = {{"experts", 1}, {"slots", 1}},
                .infer =
                    [=](Inference& op) {
                      op.Set("Slots", {DType::kInt32, op.Dims("Experts")});
                      op.Set("Received",
                             {DType::kInt32, with_slots(op.Dims("Experts"), 1, op.Int("slots"))});
                    },
                .sharding = ExchangeSharding,
                .traits = traits});
  registry.Add(
      {.name = "dispatch_tokens",
       .inputs = {"X", "Slots"},
       .outputs = {"Out"},
       .defaults = {{"slots", 1}},
       .infer =
           [=](Inference& op) {
             op.Set("Out", {op.Type("X").dtype, with_slots(op.Dims("X"), 2, op.Int("slots"))});
           },
       .gradient =
           [](GradientBuilder& g) {
             g.Set("X", SumTo(g.builder(), Combined(g.builder(), g.Grad("Out"), g.Forward("Slots")),
                              g.Dims("X")));
           },
       .sharding = ExchangeSharding,
       .traits = traits});
  registry.Add({.name = "combine_tokens",
                .inputs = {"X", "Slots"},
                .outputs = {"Out"},
                .infer =
                    [=](Inference& op) {
                      op.Set("Out", {op.Type("X").dtype,
                                     with_slots(op.Dims("X"), 2, op.Dims("Slots").back())});
                    },
                .gradient =
                    [](GradientBuilder& g) {
                      g.Set("X", Dispatched(g.builder(), g.Grad("Out"), g.Forward("Slots"),
                                            g.Dims("X").end()[-2]));
                    },
                .sharding = ExchangeSharding,
                .traits = traits});
}

Program DispatchTokens(const Program& forward, const OpRegistry& registry, const MeshAxis& axis,
                       double capacity) {
  return Dispatch(forward, registry, axis, capacity).Run();
}

Program ExpandTokenExchange(const Program& program, const OpRegistry& registry,
                            const MeshAxis& axis) {
  Rewriter rewriter(registry, program);
  Builder& builder = rewriter.builder();
  const auto exchanged = [&](ValueId buffer) {
    return builder.Emit("alltoall", {{"X", buffer}}, {{"ring_id", axis.group_id}});
  };
  const auto rows_of = [&](ValueId table, ValueId rows) {
    return builder.Emit("lookup_table_v2", {{"Ids", rows}, {"W", table}});
  };
  // By Slots: the choice and the token that each slot holds.
  std::map<ValueId, std::pair<ValueId, ValueId>> sources;
  return rewriter.Run([&](const Op& op) {
    if (!op.Is(Trait::kTokenExchange)) return rewriter.Copy(op);
    const OpView view(program, op);
    const ValueId slots = view.Operand("Slots");
    if (view.Has("Experts")) {
      const Attributes sizes = {
          {"experts", view.Int("experts")}, {"ranks", axis.size}, {"slots", view.Int("slots")}};
      const Values routed = Flatten(
          builder
              .Add("route_tokens", {{"Experts", rewriter.Mapped(view.Operand("Experts"))}}, sizes)
              .op()
              .outputs);
      rewriter.Replace(slots, routed[0]);
      sources[slots] = {routed[1], routed[2]};
      return rewriter.Replace(view.Operand("Received"),
                              Reshaped(builder, exchanged(routed[3]), view.Dims("Received")));
    }
    const int64_t features = view.Dims("X").back();
    const ValueId x = Reshaped(builder, rewriter.Mapped(view.Operand("X")),
                               {view.Size("X") / features, features});
    if (!op.attributes.contains("slots"))
      return rewriter.Replace(view.Operand("Out"), rows_of(exchanged(x), rewriter.Mapped(slots)));
    const auto [choices, tokens] = sources.at(slots);
    const ValueId buffer = rows_of(x, view.Dims("X").end()[-2] == 1 ? tokens : choices);
    rewriter.Replace(view.Operand("Out"), Reshaped(builder, exchanged(buffer), view.Dims("Out")));
  });
}

}  // namespace shakedown

#include "tuner/models/adaptation.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/half_float.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/use_def.h"
#include "ops/common/broadcast.h"
#include "ops/matmul/matmul.h"

namespace shakedown {
namespace {

// Past the ids of the model's own random ops, whose draws therefore stay as they are.
constexpr int64_t kFirstAdapterRandomId = 1 << 30;

std::string ModuleOf(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

bool HasDottedPart(const std::string& name, const std::string& part, bool at_end) {
  const std::string whole = "." + name + ".";
  return at_end ? whole.ends_with("." + part + ".")
                : whole.find("." + part + ".") != std::string::npos;
}

// The matmuls whose right operand is a layer's weight, which no embedding shares.
std::vector<const Op*> LinearLayers(const Program& forward) {
  const UseDef chains(forward);
  std::set<ValueId> weights;
  for (const State& state : forward.state) {
    const auto looks_up = [](const Op* user) { return user->Is(Trait::kEmbedding); };
    if (state.is_parameter && state.in != kNoValue && forward.type(state.in).rank() == 2 &&
        std::ranges::none_of(chains.Users(state.in), looks_up))
      weights.insert(state.in);
  }
  std::vector<const Op*> layers;
  for (const Op& op : forward.ops) {
    const OpView view(forward, op);
    if (op.Is(Trait::kContraction) && view.Has("Y") && weights.contains(view.Operand("Y")) &&
        !MatmulShape::Of(view).transpose_x && MatmulShape::Of(view).k == view.Dims("X").back())
      layers.push_back(&op);
  }
  return layers;
}

std::map<const Op*, ModulePlace> TargetLayers(const Program& forward, const LoraSettings& lora,
                                              const Strings& heads, const PlaceOf& place_of) {
  const std::vector<const Op*> layers = LinearLayers(forward);
  const auto is_contraction = [](const Op& op) { return op.Is(Trait::kContraction); };
  const auto output_head = std::find_if(forward.ops.rbegin(), forward.ops.rend(), is_contraction);
  std::map<const Op*, ModulePlace> targets;
  std::set<std::string> unused(lora.targets.begin(), lora.targets.end());
  std::set<std::string> endings;
  for (const Op* const op : layers) {
    const OpView view(forward, *op);
    const std::string& weight = view.NameOf("Y");
    const ModulePlace place = place_of(weight, view.Dims("Y"));
    // An adapter belongs to a layer's call. nn.MultiheadAttention never calls its out_proj.
    if (lora.by_module_calls && (!op->scope || *op->scope != ModuleOf(weight))) continue;
    if (place.module.empty() || std::ranges::count(heads, weight) > 0) continue;
    endings.insert(place.module.substr(place.module.rfind('.') + 1));
    if (lora.targets.empty() && output_head->inputs[1] != op->inputs[1]) targets[op] = place;
    for (const std::string& target : lora.targets) {
      if (!HasDottedPart(place.module, target, true) &&
          !HasDottedPart(ModuleOf(weight), target, true))
        continue;
      targets[op] = place;
      unused.erase(target);
    }
  }
  if (!unused.empty()) {
    Fail(ErrorType::kNotFound, "--lora_targets: no linear layer is named {}; their names end in {}",
         Join({unused.begin(), unused.end()}), Join({endings.begin(), endings.end()}));
  }
  Require(!targets.empty(), "--lora_rank: the model has no linear layer before its output head");
  return targets;
}

class AdapterWriter {
 public:
  AdapterWriter(Builder& main, Builder& startup, const LoraSettings& lora)
      : main_(main), startup_(startup), lora_(lora) {}

  // What the adapter adds to the layer's result. As in peft, B starts at zero.
  ValueId Branch(const OpView& layer, const ModulePlace& place, ValueId x) {
    const MatmulShape shape = MatmulShape::Of(layer);
    const Adapter adapter{place, place.module + ".lora_A.weight",
                          ModuleOf(layer.NameOf("Y")) + ".lora_B.weight"};
    if (!parameters_.contains(adapter.b)) adapters_.push_back(adapter);
    const auto [reduced, is_new] = reduced_.try_emplace({adapter.a, x});
    if (is_new) {
      if (lora_.dropout > 0) {
        x = main_.Emit("dropout", {{"X", x}},
                       {{"dropout_prob", static_cast<float>(lora_.dropout)},
                        {"dropout_implementation", "upscale_in_train"},
                        {"random_id", next_random_id_++}});
      }
      const double bound = 1 / std::sqrt(shape.k);
      const ValueId a =
          Parameter(adapter.a, {lora_.rank, shape.k}, "uniform_random",
                    {{"min", -bound}, {"max", bound}, {"random_id", next_random_id_++}});
      reduced->second = main_.Emit("matmul_v2", {{"X", x}, {"Y", a}}, {{"trans_y", true}});
      if (const double scale = lora_.Alpha() / static_cast<double>(lora_.rank); scale != 1)
        reduced->second = main_.Emit("scale", {{"X", reduced->second}}, {{"scale", scale}});
    }
    const ValueId b = Parameter(adapter.b, {shape.n, lora_.rank}, "fill_constant", {});
    return main_.Emit("matmul_v2", {{"X", reduced->second}, {"Y", b}}, {{"trans_y", true}});
  }

  const std::vector<Adapter>& adapters() const { return adapters_; }

 private:
  ValueId Parameter(const std::string& name, const Shape& shape, const char* initializer,
                    Attributes attributes) {
    if (parameters_.contains(name)) return parameters_[name];
    Require(std::ranges::count(startup_.program().state, name, &State::name) == 0,
            "--lora_rank: the model has an adapter {} already", name);
    attributes["shape"] = shape;
    startup_.Store(name, startup_.Emit(initializer, {}, attributes), true);
    return parameters_[name] = main_.Load(name, {DType::kFloat32, shape}, true);
  }

  Builder& main_;
  Builder& startup_;
  const LoraSettings& lora_;
  std::vector<Adapter> adapters_;
  std::map<std::string, ValueId> parameters_;
  // By A and its input, so that the layers which are one module share x A^T.
  std::map<std::pair<std::string, ValueId>, ValueId> reduced_;
  int64_t next_random_id_ = kFirstAdapterRandomId;
};

}  // namespace

void Freeze(Model& model, const Strings& patterns, const PlaceOf& place_of) {
  Program& forward = model.forward;
  for (const std::string& pattern : patterns) {
    Strings others;
    bool found = false;
    for (const State& state : forward.state) {
      if (!state.is_parameter || state.in == kNoValue) continue;
      const std::string published = place_of(state.name, forward.type(state.in).shape).module +
                                    state.name.substr(ModuleOf(state.name).size());
      const auto matches = [&](const std::string& name) {
        return HasDottedPart(name, pattern, false) ||
               fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
      };
      if (matches(state.name) || matches(published))
        found = forward.values[state.in].stop_gradient = true;
      if (others.size() < 3) others.push_back(state.name);
    }
    if (!found) {
      Fail(ErrorType::kNotFound, "--freeze: no parameter matches {}; their names are like {}",
           pattern, Join(others));
    }
  }
}

std::vector<Adapter> AddAdapters(Model& model, const LoraSettings& lora, const Strings& heads,
                                 const PlaceOf& place_of, const OpRegistry& registry) {
  Require(!model.update, "the saved trial's optimizer does not know the adapters; add --optimizer");
  Program& forward = model.forward;
  for (const State& state : forward.state) {
    if (state.is_parameter && state.in != kNoValue && std::ranges::count(heads, state.name) == 0)
      forward.values[state.in].stop_gradient = true;
  }
  const std::map<const Op*, ModulePlace> targets = TargetLayers(forward, lora, heads, place_of);
  Rewriter rewriter(registry, forward);
  Builder& main = rewriter.builder();
  Builder startup(registry, std::move(model.startup));
  AdapterWriter writer(main, startup, lora);
  Program adapted = rewriter.Run([&](const Op& op) {
    rewriter.Copy(op);
    if (!targets.contains(&op)) return;
    const OpView layer(forward, op);
    const ValueId branch =
        writer.Branch(layer, targets.at(&op), rewriter.Mapped(layer.Operand("X")));
    const ValueId base =
        main.Name(rewriter.Mapped(layer.Operand("Out")), layer.NameOf("Out") + "@base");
    rewriter.Replace(layer.Operand("Out"),
                     main.Emit("elementwise_add",
                               {{"X", base}, {"Y", Reshaped(main, branch, layer.Dims("Out"))}}));
  });
  forward = std::move(adapted);
  model.startup = std::move(startup).Finish();
  model.description +=
      fmt::format(", LoRA of rank {} on {} layer(s)", lora.rank, writer.adapters().size());
  return writer.adapters();
}

std::map<std::string, DType> KeepFrozenInHalf(
    Model& model, const std::function<DType(const std::string&)>& stored_type,
    const OpRegistry& registry) {
  const Program& forward = model.forward;
  std::map<std::string, DType> halves;
  std::map<ValueId, DType> by_value;
  for (const State& state : forward.state) {
    if (!state.is_parameter || forward.IsTrainable(state) || state.out != kNoValue) continue;
    const TensorType& type = forward.type(state.in);
    if (type.dtype == DType::kFloat32 && type.rank() >= 2 &&
        IsHalfPrecision(stored_type(state.name)))
      by_value[state.in] = halves[state.name] = stored_type(state.name);
  }
  if (halves.empty()) return halves;

  const auto state_type = [&](ValueId value) {
    return by_value.contains(value) ? TensorType{by_value[value], forward.type(value).shape}
                                    : forward.type(value);
  };
  Rewriter rewriter(registry, forward, {.state_type = state_type});
  Builder& main = rewriter.builder();
  Program changed = rewriter.Run([&](const Op& op) {
    // A lookup casts only the rows that it reads.
    if (op.Is(Trait::kEmbedding) && by_value.contains(OpView(forward, op).Operand("W"))) {
      const ValueId rows = rewriter.Clone(op, rewriter.InputsOf(op))[0];
      return rewriter.Replace(op.outputs[0][0], CastTo(main, rows, DType::kFloat32));
    }
    if (IsConditional(op)) return rewriter.Copy(op);
    rewriter.Copy(op, rewriter.InputsOf(op, [&](const Slot& /*slot*/, ValueId value) {
      const ValueId own = rewriter.Mapped(value);
      return by_value.contains(value) ? CastTo(main, own, DType::kFloat32) : own;
    }));
  });
  model.forward = std::move(changed);

  // Each is rounded as soon as it is drawn, so that only one is in fp32 at a time.
  std::map<ValueId, DType> drawn;
  for (const State& state : model.startup.state) {
    if (halves.contains(state.name)) drawn[state.out] = halves[state.name];
  }
  Rewriter starter(registry, model.startup);
  Program startup = starter.Run([&](const Op& op) {
    starter.Copy(op);
    for (const ValueId output : Flatten(op.outputs)) {
      if (!drawn.contains(output)) continue;
      const ValueId own =
          starter.builder().Name(starter.Mapped(output), model.startup.name(output) + "@fp32");
      starter.Replace(output, CastTo(starter.builder(), own, drawn[output]));
    }
  });
  model.startup = std::move(startup);
  return halves;
}

void SetEvaluationMode(Model& model) {
  for (Op& op : model.forward.ops) {
    if (op.attributes.contains("is_test")) op.attributes["is_test"] = true;
    if (op.Is(Trait::kAttention)) op.attributes["dropout_prob"] = 0.0;
  }
  model.update.reset();
  model.trains = false;
}

}  // namespace shakedown

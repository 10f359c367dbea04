#include "tuner/models/model_builder.h"

namespace shakedown {

ValueId ModelBuilder::Input(FieldSpec field) {
  const FieldSpec& kept = fields_.emplace_back(std::move(field));
  return main_.Feed(kept.name, kept.type);
}

ValueId ModelBuilder::Parameter(const std::string& name, const Shape& shape,
                                std::string_view initializer, Attributes attributes) {
  if (parameters_by_name_.contains(name)) return parameters_by_name_[name];
  attributes["shape"] = shape;
  startup_.Store(name, startup_.Emit(initializer, {}, attributes), true);
  const ValueId value = main_.Load(name, {DType::kFloat32, shape}, true);
  return parameters_by_name_[name] = value;
}

ValueId ModelBuilder::NameOnce(ValueId value, const std::string& name) {
  const int earlier = name_uses_[name]++;
  return main_.Name(value, earlier == 0 ? name : fmt::format("{}.{}", name, earlier));
}

ValueId ModelBuilder::NormalParameter(const std::string& name, const Shape& shape,
                                      double deviation) {
  return Parameter(name, shape, "gaussian_random", {{"std", static_cast<float>(deviation)}});
}

ValueId ModelBuilder::FilledParameter(const std::string& name, const Shape& shape, double value) {
  return Parameter(name, shape, "fill_constant", {{"value", static_cast<float>(value)}});
}

ValueId ModelBuilder::Linear(const std::string& name, ValueId x, int64_t outputs,
                             double deviation) {
  const InModule scope(*this, name);
  const ValueId projected = Project(name, x, outputs, deviation);
  return NameOnce(Add(projected, FilledParameter(name + ".bias", {outputs}, 0)), name + ".out");
}

ValueId ModelBuilder::Project(const std::string& name, ValueId x, int64_t outputs,
                              double deviation) {
  const InModule scope(*this, name);
  const ValueId weight =
      NormalParameter(name + ".weight", {main_.TypeOf(x).shape.back(), outputs}, deviation);
  return NameOnce(main_.Emit("matmul_v2", {{"X", x}, {"Y", weight}}), name + ".matmul");
}

ValueId ModelBuilder::LayerNorm(const std::string& name, ValueId x, double epsilon) {
  const InModule scope(*this, name);
  const TensorType type = main_.TypeOf(x);
  const ValueId scale = FilledParameter(name + ".weight", {type.shape.back()}, 1);
  const ValueId bias = FilledParameter(name + ".bias", {type.shape.back()}, 0);
  return NameOnce(
      main_.Emit("layer_norm", {{"X", x}, {"Scale", scale}, {"Bias", bias}},
                 {{"begin_norm_axis", type.rank() - 1}, {"epsilon", static_cast<float>(epsilon)}}),
      name + ".out");
}

ValueId ModelBuilder::Dropout(ValueId x, double chance) {
  if (chance == 0) return x;
  return main_.Emit("dropout", {{"X", x}},
                    {{"dropout_prob", static_cast<float>(chance)},
                     {"dropout_implementation", "upscale_in_train"}});
}

Model ModelBuilder::Finish(int64_t batch_size, std::string description) && {
  return {std::move(startup_).Finish(), std::move(main_).Finish(), std::nullopt, batch_size,
          std::move(fields_),           std::move(description)};
}

}  // namespace shakedown

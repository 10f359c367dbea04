#pragma once

#include "graph/builder.h"
#include "tuner/models/model.h"

namespace shakedown {

// Builds a model's startup and main programs side by side.
class ModelBuilder {
 public:
  explicit ModelBuilder(const OpRegistry& registry) : startup_(registry), main_(registry) {}

  Builder& main() { return main_; }

  ValueId Input(FieldSpec field);
  // A name that is used again gives the same parameter, which is how layers share weights.
  ValueId NormalParameter(const std::string& name, const Shape& shape, double deviation);
  ValueId FilledParameter(const std::string& name, const Shape& shape, double value);

  // x W + b, with the parameters "<name>.weight" [inputs, outputs] and "<name>.bias".
  ValueId Linear(const std::string& name, ValueId x, int64_t outputs, double deviation);
  // The same without a bias.
  ValueId Project(const std::string& name, ValueId x, int64_t outputs, double deviation);
  // Over the last dimension.
  ValueId LayerNorm(const std::string& name, ValueId x, double epsilon);
  ValueId Dropout(ValueId x, double chance);
  ValueId Add(ValueId x, ValueId y) { return main_.Emit("elementwise_add", {{"X", x}, {"Y", y}}); }
  ValueId Scale(ValueId x, double factor) {
    return main_.Emit("scale", {{"X", x}}, {{"scale", static_cast<float>(factor)}});
  }
  ValueId Reshape(ValueId x, const Shape& shape) {
    return main_.Emit("reshape2", {{"X", x}}, {{"shape", shape}});
  }

  Model Finish(int64_t batch_size, std::string description) &&;

 private:
  ValueId Parameter(const std::string& name, const Shape& shape, std::string_view initializer,
                    Attributes attributes);
  // A layer that is applied again has its values numbered: "<name>.1" and so on.
  ValueId NameOnce(ValueId value, const std::string& name);

  Builder startup_;
  Builder main_;
  std::map<std::string, ValueId> parameters_by_name_;
  std::map<std::string, int> name_uses_;
  std::vector<FieldSpec> fields_;
};

// The ops that are added while it lives belong to this module, such as "layers.3.mlp".
class InModule {
 public:
  InModule(ModelBuilder& model, const std::string& name)
      : builder_(model.main()), outer_(builder_.scope()) {
    builder_.SetScope(std::make_shared<const std::string>(name));
  }
  InModule(const InModule&) = delete;
  InModule& operator=(const InModule&) = delete;
  ~InModule() { builder_.SetScope(outer_); }

 private:
  Builder& builder_;
  ModuleScope outer_;
};

// What a model's own code gives back.
struct ForwardPass {
  ValueId loss = kNoValue;
  std::string description;
};

// Checks the spec and builds the model that it names.
ForwardPass BuildForwardPass(ModelBuilder& model, const ModelSpec& given);

}  // namespace shakedown

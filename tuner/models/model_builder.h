#pragma once

#include "graph/builder.h"
#include "tuner/models/model.h"

namespace shakedown {

// Builds a model's startup and main programs side by side.
class ModelBuilder {
 public:
  explicit ModelBuilder(const OpRegistry& registry) : startup_(registry), main_(registry) {}

  Builder& main() { return main_; }
  const Values& parameters() const { return parameters_; }

  ValueId Input(FieldSpec field);
  ValueId NormalParameter(const std::string& name, const Shape& shape, double deviation);
  ValueId FilledParameter(const std::string& name, const Shape& shape, double value);
  // State that is not trained, such as an optimizer's.
  ValueId FilledState(const std::string& name, const Shape& shape, double value);

  // x W + b, with the parameters "<name>.weight" [inputs, outputs] and "<name>.bias".
  ValueId Linear(const std::string& name, ValueId x, int64_t outputs, double deviation);
  // Over the last dimension.
  ValueId LayerNorm(const std::string& name, ValueId x);
  ValueId Dropout(ValueId x, double chance);
  ValueId Add(ValueId x, ValueId y) { return main_.Emit("elementwise_add", {{"X", x}, {"Y", y}}); }
  ValueId Reshape(ValueId x, const Shape& shape) {
    return main_.Emit("reshape2", {{"X", x}}, {{"shape", shape}});
  }

  TrainingModel Finish(std::string description) &&;

 private:
  ValueId Variable(const std::string& name, const Shape& shape, bool is_parameter,
                   std::string_view initializer, Attributes attributes);

  Builder startup_;
  Builder main_;
  Values parameters_;
  std::vector<FieldSpec> fields_;
};

// What a model's own code gives back.
struct ForwardPass {
  ValueId loss = kNoValue;
  std::string description;
};

ForwardPass BuildMlp(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildGpt2(ModelBuilder& model, const ModelSpec& spec);

// Appends backward, clipping and the optimizer.
void AppendTraining(ModelBuilder& model, ValueId loss, const Recipe& recipe);

}  // namespace shakedown

// Loads one model with its data and weights once, and then drafts a trial of it under any number of
// strategies. The packer writes no trial; SaveTrial does. The model and the parallel programs that
// it returns point into the packer's own op registry, so the packer must outlive them.

#pragma once

#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/pack/pack.h"
#include "tuner/parallel/parallelize.h"

namespace shakedown {

class ModelPacker {
 public:
  ModelPacker(ModelSource source, PackOptions options, const OpRegistry& registry);
  ModelPacker(const ModelPacker&) = delete;
  ModelPacker& operator=(const ModelPacker&) = delete;

  // With its defaults settled.
  const ModelSource& source() const { return source_; }
  const TrialDraft& common() const { return common_; }
  const Model& model() const { return model_; }
  const OpRegistry& ops() const { return ops_; }
  const Strings& notes() const { return common_.notes; }
  // Whether training starts from published weights, from --params or from a saved trial's weights.
  bool has_given_weights() const {
    return !options_.params.empty() || !common_.context.weights.empty();
  }
  // Changes whenever a file does that the model, its data or its weights come from.
  std::string DescribeFiles() const;

  // As transformers loads them, if the model is a Hugging Face one, and else as they are.
  PendingTensors AsPublished(const PendingTensors& parameters) const;
  // The config.json that goes with those; empty for any other model.
  std::string PublishedConfig() const;

  // Refuses a strategy that cannot apply.
  ParallelProgram Divide(const Strategy& strategy, const PassObserver& observer = {}) const;
  // `strategy` only describes the trial, so `parallel` may come from any plan.
  TrialDraft Draft(const Strategy& strategy, const ParallelProgram& parallel) const;

 private:
  ModelSource source_;
  PackOptions options_;
  OpRegistry ops_;
  // What does not depend on the strategy.
  TrialDraft common_;
  Model model_;
};

// Has the trial start from the variables in a weight file or folder. `global_step` is a
// ParallelProgram's.
void UseWeights(const fs::path& path, const Program& global_step, TrialDraft& draft);

}  // namespace shakedown

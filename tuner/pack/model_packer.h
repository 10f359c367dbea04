// Loads one model with its data and weights once, and then drafts a trial of it under any number of
// strategies. The packer writes no trial; SaveTrial does. The model and the parallel programs that
// it returns point into the packer's own op registry, so the packer must outlive them.

#pragma once

#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/import/torch/import_archive.h"
#include "tuner/pack/pack.h"
#include "tuner/parallel/parallelize.h"

namespace shakedown {

class ModelPacker {
 public:
  enum class Kind { kBuiltIn, kConfiguration, kArchive, kSavedTrial };

  ModelPacker(ModelSource source, PackOptions options, const OpRegistry& registry);
  ModelPacker(const ModelPacker&) = delete;
  ModelPacker& operator=(const ModelPacker&) = delete;

  Kind kind() const { return kind_; }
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

  // The trained variables as their users load them: with peft if there are adapters, with
  // transformers or load_state_dict if the model came from there, and else the parameters as they
  // are.
  PendingTensors AsPublished(const PendingTensors& variables) const;
  // The configuration that goes with those; empty if there is none.
  std::string PublishedConfig() const;
  const char* weights_file() const {
    return adapters_.empty() ? "model.safetensors" : "adapter_model.safetensors";
  }
  const char* config_file() const {
    return adapters_.empty() ? "config.json" : "adapter_config.json";
  }

  // Refuses a strategy that cannot apply.
  ParallelProgram Divide(const Strategy& strategy, const PassObserver& observer = {}) const;
  // The same, with another budget than the options have.
  ParallelProgram Divide(const Strategy& strategy, const MemoryBudget& budget,
                         const PassObserver& observer = {}) const;
  // `strategy` only describes the trial, so `parallel` may come from any plan.
  TrialDraft Draft(const Strategy& strategy, const ParallelProgram& parallel) const;

 private:
  void LoadModel();
  // Returns the types in which they are stored.
  std::map<std::string, DType> AddOwnWeights(const Program& base);
  void Adapt();
  void KeepFrozenAsStored(const std::map<std::string, DType>& stored_types);
  // The parameters that train beside the adapters, since no checkpoint need have them.
  Strings HeadsBesideAdapters() const;

  Kind kind_;
  ModelSource source_;
  PackOptions options_;
  OpRegistry ops_;
  // What does not depend on the strategy.
  TrialDraft common_;
  Model model_;
  ImportedArchive archive_;
  std::vector<Adapter> adapters_;
  // Those that are saved beside the adapters.
  Strings stateful_modules_;
};

// Has the trial start from the variables in a weight file or folder. `global_step` is a
// ParallelProgram's.
void UseWeights(const fs::path& path, const Program& global_step, TrialDraft& draft);

}  // namespace shakedown

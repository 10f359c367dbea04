// What the exports share. Each framework has a file of its own, which says what it refuses and
// writes the rest. tools/reference/check_exports.py holds both against the frameworks' packages.

#pragma once

#include <string>

#include "tuner/parallel/strategy.h"
#include "tuner/search/model_outline.h"

namespace shakedown {

struct FrameworkExport {
  const char* name;
  const char* title;
  const char* file;
  // The rest of a sentence that starts with the title, or nothing.
  std::string (*why_not)(const Strategy&, const ModelOutline&);
  std::string (*write)(const Strategy&, const ModelOutline&);
};

FrameworkExport AccelerateExport();
FrameworkExport DeepSpeedExport();
FrameworkExport MegatronExport();
FrameworkExport PaddleExport();
FrameworkExport TorchtitanExport();

struct ExportedBatch {
  int64_t micro_batch;
  // The micro-batches of one replica in a step.
  int64_t count;

  ExportedBatch(const Strategy& strategy, const ModelOutline& model);
};

// How many ranks share one copy of what ZeRO shards; 1 if nothing is sharded.
int64_t ZeroShards(const Strategy& strategy);

// We pad a size that tp does not divide, where the frameworks' parallel layers assert.
std::string WhyNotDivided(const char* degree_name, int64_t degree, const char* what, int64_t size);
// For a framework that cuts its pipeline only between layers, and anywhere there.
std::string WhyNotInWholeLayers(const Strategy& strategy, const ModelOutline& model);
// For a framework that can recompute every layer or none.
std::string WhyNotByLayers(const Strategy& strategy);
// For a framework that shards a model by the plan that transformers or torchtitan has for it.
std::string WhyNotByTensorPlan(const Strategy& strategy, const ModelOutline& model);

}  // namespace shakedown

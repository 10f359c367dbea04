// cudnnBackendFinalize: checks a descriptor as a whole and fills in its read-only attributes.

#include <set>
#include <string>
#include <utility>

#include "tests/emulator/cudnn/descriptor.h"
#include "tests/emulator/cudnn/engines.h"
#include "tests/emulator/cudnn/graph.h"
#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/cudnn/schema.h"

namespace emulator::cudnn {
namespace {

void CheckConvolution(const Descriptor& convolution) {
  const auto rank = convolution.Value<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  for (const auto& [name, least] : {std::pair{CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0},
                                    {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0},
                                    {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1},
                                    {CUDNN_ATTR_CONVOLUTION_DILATIONS, 1}}) {
    const Dims list = convolution.List<int64_t>(name);
    Require(std::ssize(list) == rank, CUDNN_STATUS_BAD_PARAM,
            "padding, stride and dilation need one entry for each spatial dimension");
    for (const int64_t value : list) {
      Require(value >= least, CUDNN_STATUS_BAD_PARAM, "a padding, stride or dilation is too small");
    }
  }
}

void CheckVariantPack(const Descriptor& pack) {
  const auto uids = pack.List<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  Require(uids.size() == pack.List<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).size(),
          CUDNN_STATUS_BAD_PARAM, "the numbers of UIDs and pointers differ");
  Require(std::set(uids.begin(), uids.end()).size() == uids.size(),
          CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES, "a UID is given twice");
}

void FinalizeEngine(Descriptor& descriptor) {
  RequireSupport(*GraphOf(descriptor));
  const Engine engine = ChosenEngine(descriptor);
  std::vector<cudnnBackendNumericalNote_t> notes;
  if (engine.tensor_core) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // Deselecting this note does not make the real library refuse attention that sums atomically.
  if (engine.nondeterministic && GraphOf(descriptor)->kind != GraphKind::kAttention) {
    notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  }
  descriptor.Put(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, notes);
  if (engine.compiled_at_run_time) {
    descriptor.Put(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                   std::vector{CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION});
  }
}

std::shared_ptr<const Descriptor> MakeConfiguration(const Descriptor& heuristics, int64_t index) {
  auto engine = std::make_shared<Descriptor>(Descriptor{.type = CUDNN_BACKEND_ENGINE_DESCRIPTOR});
  engine->children[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
      heuristics.children.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  engine->Put(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, Dims{index});
  Finalize(*engine);
  Descriptor configuration{.type = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  configuration.children[CUDNN_ATTR_ENGINECFG_ENGINE] = {engine};
  Finalize(configuration);
  return std::make_shared<const Descriptor>(std::move(configuration));
}

void FinalizeHeuristics(Descriptor& heuristics) {
  const auto mode = heuristics.Value<int>(CUDNN_ATTR_ENGINEHEUR_MODE);
  Require(mode >= 0 && mode < CUDNN_HEUR_MODES_COUNT, CUDNN_STATUS_BAD_PARAM, "no such mode");
  const Graph& graph = *heuristics.Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).graph;
  const std::vector<Engine> engines = EnginesFor(graph);
  auto& results = heuristics.children[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  try {
    RequireSupport(graph);
  } catch (const Refusal& refusal) {
    // An empty list is no failure. The frontend then reports the last error.
    LastError() = refusal.reason;
    return;
  }
  for (int64_t index = 0; index < std::ssize(engines); ++index) {
    if (engines[index].is_fallback == (mode == CUDNN_HEUR_MODE_FALLBACK)) {
      results.push_back(MakeConfiguration(heuristics, index));
    }
  }
}

}  // namespace

void Finalize(Descriptor& descriptor) {
  Require(!descriptor.finalized, CUDNN_STATUS_BAD_PARAM, "the descriptor is already finalised");
  for (const Attribute& attribute : *AttributesOf(descriptor.type)) {
    Require(attribute.use != Use::kRequired || descriptor.Has(attribute.name),
            CUDNN_STATUS_BAD_PARAM, "attribute " + std::to_string(attribute.name) + " is not set");
  }
  switch (descriptor.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      ReadTensor(descriptor);
      break;
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      CheckConvolution(descriptor);
      break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      descriptor.graph = std::make_shared<const Graph>(ReadGraph(descriptor));
      descriptor.Put(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT,
                     Dims{std::ssize(EnginesFor(*descriptor.graph))});
      break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      FinalizeHeuristics(descriptor);
      break;
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      FinalizeEngine(descriptor);
      break;
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
      descriptor.Put(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, Dims{ChosenEngine(descriptor).workspace});
      descriptor.Put(CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, std::vector<int32_t>{0});
      break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      descriptor.Put(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                     Dims{ChosenEngine(descriptor).workspace});
      break;
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      CheckVariantPack(descriptor);
      break;
    default:
      if (IsOperation(descriptor.type)) ReadOperation(descriptor);
  }
  descriptor.finalized = true;
}

}  // namespace emulator::cudnn

// Imports a .pt2 archive that torch.export.save wrote, as a forward program with its weights. It
// runs no pickle. Floating-point tensors become fp32, since a strategy chooses the precision.

#pragma once

#include <set>

#include "dataloader/dataset_spec.h"
#include "graph/program.h"
#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/import/torch/input_shapes.h"

namespace shakedown {

inline bool IsTorchArchive(const fs::path& path) { return path.extension() == ".pt2"; }

// A parameter or a persistent buffer.
struct StateDictEntry {
  // The program's variable, which tied entries share. Empty if the program has none for it.
  std::string variable;
  DType stored_type = DType::kFloat32;
  // It has no `make` if the module was on the meta device.
  PendingTensor tensor;
};

struct ImportedArchive {
  // It draws synthetic weights.
  Program startup;
  // Its one output is the module's first, or the mean of that if it is no loss.
  Program forward;
  bool returns_loss = true;
  int64_t batch_size = 1;
  std::vector<FieldSpec> fields;
  // The variables that have values in the archive.
  PendingTensors weights;
  // The variables that are parameters, or buffers that the forward pass writes.
  std::set<std::string> learned;
  std::map<std::string, StateDictEntry> state_dict;
  // The module's class.
  std::string name;
};

// Ops that cannot be imported are refused all at once, by name and module.
ImportedArchive ImportArchive(const fs::path& path, const ArchiveSizes& sizes,
                              const OpRegistry& registry);

// The ATen ops that can be imported, without their overloads.
Strings SupportedAtenOps();

}  // namespace shakedown

// Reads the graph, the signature and the tensors of a .pt2 archive. Opening one reads no tensor,
// and nothing here runs a pickle.

#pragma once

#include "tuner/import/torch/fx_graph.h"
#include "tuner/import/torch/zip_file.h"

namespace shakedown {

// Where an input of the graph gets its value.
struct ArchiveInput {
  enum class Kind { kUser, kParameter, kBuffer, kConstant };

  Kind kind = Kind::kUser;
  std::string placeholder;
  // Its key in the module, or else the placeholder.
  std::string name;
  bool in_state_dict = false;
  TensorMeta meta;
  // The zip entry with its storage, which tied tensors share.
  std::string entry;
};

class TorchArchive {
 public:
  explicit TorchArchive(const fs::path& path);

  const FxGraph& graph() const { return graph_; }
  // Those that are tensors, in the graph's order.
  const std::vector<ArchiveInput>& inputs() const { return inputs_; }
  // The module's first output.
  const std::string& result() const { return result_; }
  bool ReturnsLoss() const;
  // In a functional graph, from a buffer's name to the result that is its new value.
  const std::map<std::string, std::string>& mutations() const { return mutations_; }
  // The sizes that the export allows a dynamic dimension.
  std::pair<int64_t, int64_t> RangeOf(const std::string& symbol) const;
  // The conditions on the sizes of the inputs, under which the graph is what the module computes.
  const Strings& guards() const { return guards_; }
  const std::string& class_name() const { return class_name_; }

  // Row-major, in the type that it was stored in.
  HostTensor Read(const ArchiveInput& input) const;

 private:
  ZipFile zip_;
  FxGraph graph_;
  std::vector<ArchiveInput> inputs_;
  std::string result_;
  std::map<std::string, std::string> mutations_;
  std::map<std::string, std::pair<int64_t, int64_t>> ranges_;
  Strings guards_;
  std::string class_name_;
};

}  // namespace shakedown

// Turns the rows of ops/op_table.txt into programs with seeded inputs, for the op tests and for
// `shakedown doctor`. The table is compiled in, so no file is needed at run time.

#pragma once

#include <string>
#include <vector>

#include "graph/host_tensor.h"
#include "graph/program.h"

namespace shakedown {

using Tensors = std::vector<HostTensor>;

HostTensor Tensor(const TensorType& type, const std::vector<double>& numbers);
// Uniform in [low, high), rounded down for integers. The same on every machine.
HostTensor RandomTensor(const TensorType& type, uint64_t seed, double low = -1, double high = 1);
std::vector<double> Numbers(const HostTensor& tensor);

// A program with the values of its feeds.
struct FedProgram {
  Program program;
  Tensors feeds;
};

// A row with a loss: the sum of its differentiable outputs, each times a tensor of weights. Its
// feeds are the row's and then the weights; its outputs are the gradients.
struct Differentiated : FedProgram {
  // Positions among the row's feeds, and among its outputs.
  std::vector<size_t> sources;
  std::vector<size_t> weighted;

  Differentiated(const OpRegistry& ops, const FedProgram& forward);

  bool exists() const { return !program.outputs.empty(); }
};

// One row of ops/op_table.txt, which explains them. If `precision` is fp16 or bf16, that type
// replaces fp32 wherever the op's definition allows.
struct OpRow {
  // The op as the table spells it.
  std::string text;
  bool must_be_refused = false;
  Strings bad_attributes;
  // Empty if Paddle gives the values.
  std::string values_suite;

  std::string name() const { return text.substr(0, text.find('(')); }
  // The op alone, fed its inputs, with all its outputs as the program's.
  Program Build(const OpRegistry& ops, const std::string& more_attributes = "",
                DType precision = DType::kFloat32) const;
  // In the types that the table gives.
  Tensors Inputs() const;
  // The op and, if it has one, its gradient.
  std::vector<FedProgram> Variants(const OpRegistry& ops, DType precision = DType::kFloat32) const;
};

std::vector<OpRow> OpTable();

}  // namespace shakedown

#pragma once

// An operation graph, read out of its descriptors and checked.

#include <cudnn.h>

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "tests/emulator/cudnn/tensor.h"

namespace emulator::cudnn {

struct Descriptor;

// The comments give the inputs and outputs in order.
enum class OpKind {
  kConvForward,         // x, w -> y
  kConvBackwardData,    // dy, w -> dx
  kConvBackwardFilter,  // x, dy -> dw
  kMatmul,              // a, b -> c
  kPointwise,           // x [, b [, t]] -> y
  kReduction,           // x -> y
  kReshape,             // x -> y
  kRandomMask,          // seed, offset -> y
  kAttention,           // q, k, v [, scale] -> o [, stats]
};

struct Convolution {
  Dims x, w, y;
  Dims pre_padding, post_padding, stride, dilation;
  bool flips_filter = false;
};

struct Operation {
  OpKind kind;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  cudnnDataType_t compute_type = CUDNN_DATA_FLOAT;
  Convolution convolution;
  cudnnPointwiseMode_t pointwise = CUDNN_POINTWISE_IDENTITY;
  int64_t axis = -1;
  cudnnReduceTensorOp_t reduction = CUDNN_REDUCE_TENSOR_ADD;
  double probability = 0;

  bool is_convolution() const { return kind <= OpKind::kConvBackwardFilter; }
};

enum class GraphKind { kConvolution, kAttention, kOther };

struct Graph {
  GraphKind kind = GraphKind::kOther;
  std::vector<Operation> operations;  // Producers come before their consumers.
  std::map<int64_t, Tensor> tensors;
  std::set<int64_t> produced;
  std::map<int64_t, size_t> last_consumer;
  int device = 0;

  // In memory, yet both written and read here: the frontend keeps such tensors in its workspace.
  bool IsScratch(const Tensor& tensor) const {
    return tensor.on_device() && produced.contains(tensor.uid) &&
           last_consumer.contains(tensor.uid);
  }
};

// Each throws a Refusal for what finalising the descriptor must refuse.
Tensor ReadTensor(const Descriptor& descriptor);
Operation ReadOperation(const Descriptor& descriptor);
Graph ReadGraph(const Descriptor& descriptor);

}  // namespace emulator::cudnn

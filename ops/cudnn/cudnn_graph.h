#pragma once

// The source of this header is the only one that includes cuDNN's frontend, which takes over a
// minute to compile. Any header added here makes it compile again whenever that header changes.
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/tensor_type.h"

namespace shakedown::cuda {

// Every tensor but a scalar starts at a multiple of this, which is all that the engines ask for.
constexpr int64_t kCudnnAlignment = 16;

// The score of a key that a mask hides. It is finite, so a row of them gives no NaN, and a power of
// two, so the engines' changes of base do not round it.
constexpr float kCudnnHiddenScore = -0x1p100F;

// Dimensions are in cuDNN's order, and the strides say how they lie in memory.
struct CudnnTensor {
  DType dtype = DType::kFloat32;
  Shape dims;
  std::vector<int64_t> strides;
};

// One piece of work for cuDNN, with no addresses.
struct CudnnProblem {
  enum class Kind {
    kConv,
    kConvInputGradient,
    kConvFilterGradient,
    kAttention,
    kAttentionGradient
  };
  // Positions in `tensors`. A convolution's gradients take the places of what they are gradients
  // of.
  enum ConvTensor { kInput, kFilter, kOutput };
  enum AttentionTensor {
    kQ,
    kK,
    kV,
    kOut,
    kLogSumExp,
    kOutGrad,
    kQGrad,
    kKGrad,
    kVGrad,
    // These are the keys of `score_operands`.
    kMask,
    kFirstQuery,
    kEndQuery,
    kSeed,
    kOffset
  };

  Kind kind = Kind::kConv;
  std::vector<CudnnTensor> tensors;
  // For the height and the width of a convolution. Its groups follow from the channels.
  std::vector<int64_t> pad_before, pad_after, stride, dilation;
  // For attention. Query i sees only the keys j with i - left_bound < j <= i + right_bound.
  std::optional<int> left_bound, right_bound;
  // The bounds leave some query with no key, which only a score modifier may do.
  bool hides_whole_rows = false;
  // These have the meanings that the op gives them.
  float scale = 1;
  float softcap = 0;
  float lowest_masked_score = 0;
  float dropout = 0;
  std::map<int, CudnnTensor> score_operands;
  // Whether an engine must give the same bits in every run.
  bool deterministic = true;

  bool is_attention() const { return kind == Kind::kAttention || kind == Kind::kAttentionGradient; }
};

// A problem as a graph of the library's own operations.
struct BuiltGraph {
  // What the graph needs an address for: exactly one of the last three fields is set.
  struct Argument {
    int64_t uid = 0;
    // A position among the problem's tensors.
    int tensor = -1;
    int64_t alignment = kCudnnAlignment;
    // Host memory that belongs to `owner`.
    void* scalar = nullptr;
    // Within the graph's scratch memory.
    int64_t scratch_offset = -1;
  };

  // A cudnnStatus_t. Unless it is success, only `message` means anything.
  int status = 0;
  std::string message;

  std::shared_ptr<void> owner;
  // Backend descriptors that belong to `owner`. The second is null unless the frontend knows that
  // only one engine configuration is right, in which case the heuristics must not be asked.
  void* operation_graph = nullptr;
  void* prescribed_engine = nullptr;
  std::vector<Argument> arguments;
  // Device memory for intermediate tensors, apart from any engine's workspace.
  int64_t scratch_bytes = 0;
};

// `handle` is a cudnnHandle_t. Where there is no GPU it is null, and `properties` is the library's
// JSON form of one. `sm_version` is 90 for Hopper.
BuiltGraph BuildGraph(const CudnnProblem& problem, void* handle, int sm_version,
                      const std::string& properties);

}  // namespace shakedown::cuda

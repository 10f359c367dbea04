// Holds the options with which a GPU is opened. It includes no CUDA header, so code outside the
// CUDA module can use it.

#pragma once

namespace shakedown {

struct GpuOptions {
  // Among the GPUs that CUDA_VISIBLE_DEVICES leaves visible.
  int device_id = 0;
  // Launch each kernel from the host, instead of a step as one graph.
  bool no_graph = false;
  // Put compute, communication and copies in order on one stream.
  bool single_stream = false;
  // Let fp32 matmuls round their inputs to TF32.
  bool tf32 = false;
  // Use our own kernels in place of cuBLASLt's and cuDNN's.
  bool plain_kernels = false;
  // The longest wait for the GPU or for other ranks, in seconds.
  double timeout = 300;
};

}  // namespace shakedown

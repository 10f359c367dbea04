// Implements ProcessGroup over NCCL. Its calls are enqueued on the GPU's selected stream, and no
// wait outlasts the GPU's timeout. A group must not outlive its Gpu.

#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

std::unique_ptr<ProcessGroup> JoinNcclGroup(Gpu& gpu, const std::string& key, int index, int size,
                                            Store& store);

// The version of the library that is loaded, such as "2.28.9".
std::string NcclVersion();

}  // namespace shakedown::cuda

#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

// A group whose calls go to the GPU's selected stream. No wait outlasts the GPU's timeout, and the
// group must not outlive the GPU.
std::unique_ptr<ProcessGroup> JoinNcclGroup(Gpu& gpu, const std::string& key, int index, int size,
                                            Store& store);

// Of the library that is loaded, such as "2.28.9".
std::string NcclVersion();

}  // namespace shakedown::cuda

#include "ops/cudnn/cudnn_version.h"

#include <cudnn.h>
#include <fmt/core.h>

namespace shakedown::cuda {

std::string CudnnVersion() {
  const size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace shakedown::cuda

#include "runtime/cpu/baseline.h"

#include <hwy/targets.h>

namespace shakedown {

BaselineCpu::BaselineCpu() {
  SetThreadCount(1);
  hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
}

BaselineCpu::~BaselineCpu() {
  SetThreadCount(threads_);
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace shakedown

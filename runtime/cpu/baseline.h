#pragma once

#include "runtime/parallel.h"

namespace shakedown {

// While this lives, CPU kernels that are registered or run use one thread, and only the
// instructions that every processor of this kind has.
class BaselineCpu {
 public:
  BaselineCpu();
  BaselineCpu(const BaselineCpu&) = delete;
  BaselineCpu& operator=(const BaselineCpu&) = delete;
  ~BaselineCpu();

 private:
  int threads_ = ThreadCount();
};

}  // namespace shakedown

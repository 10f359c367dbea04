// Provides a scope in which CPU kernels that are registered or run use one thread, and only the
// instructions that every processor of this architecture has. It changes process-wide settings, and
// restores them when it ends.

#pragma once

#include "runtime/parallel.h"

namespace shakedown {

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

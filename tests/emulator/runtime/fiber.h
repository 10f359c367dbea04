#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace emulator::runtime {

class Fiber {
 public:
  // Stands for the stack of whichever host thread switches away from it.
  Fiber() = default;

  // `entry` never returns.
  Fiber(char* stack, size_t bytes, void (*entry)());

  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Call it on the running fiber. Returns when another switches back.
  void SwitchTo(Fiber& next);

 private:
  static void Start();
  static void FinishSwitch(void* fake_stack);

  void (*entry_)() = nullptr;
  // For AddressSanitizer.
  [[maybe_unused]] const void* stack_ = nullptr;
  [[maybe_unused]] size_t bytes_ = 0;
#ifdef __x86_64__
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_{};
#endif
};

}  // namespace emulator::runtime

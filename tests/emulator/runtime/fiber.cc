#include "tests/emulator/runtime/fiber.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#ifdef __x86_64__
// swapcontext makes a system call, and a kernel switches 32 times for each shuffle. This saves only
// the registers that a call must preserve.
extern "C" void EmulatorSwitchStacks(void** save, void* load);
asm(R"(
  .pushsection .text
  .globl EmulatorSwitchStacks
  .hidden EmulatorSwitchStacks
  .type EmulatorSwitchStacks, @function
EmulatorSwitchStacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .size EmulatorSwitchStacks, . - EmulatorSwitchStacks
  .popsection
)");
#endif

namespace emulator::runtime {
namespace {

Fiber* leaving = nullptr;
Fiber* entering = nullptr;

}  // namespace

Fiber::Fiber(char* stack, size_t bytes, void (*entry)())
    : entry_(entry), stack_(stack), bytes_(bytes) {
#ifdef __x86_64__
  // Six zeroed registers, where to return to, and a null return address for Start itself.
  void** frame = reinterpret_cast<void**>(stack + bytes) - 8;
  frame[6] = reinterpret_cast<void*>(&Start);
  stack_pointer_ = frame;
#else
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack;
  context_.uc_stack.ss_size = bytes;
  makecontext(&context_, &Start, 0);
#endif
}

void Fiber::Start() {
  FinishSwitch(nullptr);
  entering->entry_();
}

void Fiber::FinishSwitch([[maybe_unused]] void* fake_stack) {
#ifdef __SANITIZE_ADDRESS__
  // This is also how the bounds of the host thread's stack become known.
  __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack_, &leaving->bytes_);
#endif
}

void Fiber::SwitchTo(Fiber& next) {
  leaving = this;
  entering = &next;
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.bytes_);
#endif
#ifdef __x86_64__
  EmulatorSwitchStacks(&stack_pointer_, next.stack_pointer_);
#else
  swapcontext(&context_, &next.context_);
#endif
  FinishSwitch(fake_stack);
}

}  // namespace emulator::runtime

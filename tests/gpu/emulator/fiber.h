// A saved point of execution, to which a thread can switch without the operating system.
#pragma once
#include <cstddef>

#if defined(__x86_64__)
// swapcontext makes a system call each time, which would dominate a launch.
extern "C" void simt_switch(void** save, void* const* restore);
asm(R"(
  .text
simt_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

class Fiber {
 public:
  void prepare(char* stack, size_t bytes, void (*start)()) {
    // The stack as simt_switch leaves it, aligned as if `start` had been called.
    void** return_address = reinterpret_cast<void**>(stack + bytes) - 2;
    *return_address = reinterpret_cast<void*>(start);
    top_ = return_address - SAVED_REGISTERS;
  }
  void switch_to(Fiber& other) { simt_switch(&top_, &other.top_); }

 private:
  static constexpr int SAVED_REGISTERS = 6;
  void* top_;
};
#else
#include <ucontext.h>

class Fiber {
 public:
  void prepare(char* stack, size_t bytes, void (*start)()) {
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = bytes;
    makecontext(&context_, start, 0);
  }
  void switch_to(Fiber& other) { swapcontext(&context_, &other.context_); }

 private:
  ucontext_t context_;
};
#endif

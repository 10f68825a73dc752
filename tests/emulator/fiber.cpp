#include "tests/emulator/fiber.h"

#include <sys/mman.h>

#include <new>

// Null unless AddressSanitizer is linked, which must be told of every change of stack.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_start_switch_fiber(void** saved, const void* stack,
                                                                              size_t bytes);
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_finish_switch_fiber(void* saved, const void** old_stack,
                                                                               size_t* old_bytes);
}

#ifdef __x86_64__
// `swapcontext` makes a system call, which would cost fifty times as much as this.
extern "C" void wick_switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl wick_switch_stack
  .hidden wick_switch_stack
  .type wick_switch_stack, @function
wick_switch_stack:
  .irp saved, rbp, rbx, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
  pop %\saved
  .endr
  ret
  .popsection
)");
#endif

namespace wick::test {
namespace {

constexpr size_t stack_bytes = size_t{128} << 10;

Fiber* current = nullptr;

#ifdef __x86_64__
void prepare(void*& context, std::byte* stack, void (*start)()) {
  // Stacks that all end on a page boundary would fight over the same cache sets.
  static size_t stagger = 0;
  stagger = (stagger + 320) % 4096;
  // Six registers to pop, the address to return to, and a null caller, which also aligns the frame.
  void** frame = reinterpret_cast<void**>(stack + stack_bytes - stagger) - 8;
  frame[6] = reinterpret_cast<void*>(start);
  context = frame;
}

void switch_context(void*& from, void*& to) { wick_switch_stack(&from, to); }
#else
void prepare(ucontext_t& context, std::byte* stack, void (*start)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = stack_bytes;
  makecontext(&context, start, 0);
}

void switch_context(ucontext_t& from, ucontext_t& to) { swapcontext(&from, &to); }
#endif

void leaving(void** saved, const void* stack, size_t bytes) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(saved, stack, bytes);
}

void arrived(void* saved, const void** old_stack, size_t* old_bytes) {
  if (__sanitizer_finish_switch_fiber != nullptr) __sanitizer_finish_switch_fiber(saved, old_stack, old_bytes);
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* memory = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, 4096, PROT_NONE);
  stack_ = static_cast<std::byte*>(memory);
  prepare(own_, stack_, start);
}

void Fiber::start() {
  arrived(nullptr, &current->caller_stack_, &current->caller_stack_bytes_);
  current->body_();
}

void Fiber::resume() {
  current = this;
  void* saved = nullptr;
  leaving(&saved, stack_, stack_bytes);
  switch_context(caller_, own_);
  arrived(saved, nullptr, nullptr);
}

void Fiber::yield() {
  Fiber& self = *current;
  void* saved = nullptr;
  leaving(&saved, self.caller_stack_, self.caller_stack_bytes_);
  switch_context(self.own_, self.caller_);
  arrived(saved, &self.caller_stack_, &self.caller_stack_bytes_);
}

}  // namespace wick::test

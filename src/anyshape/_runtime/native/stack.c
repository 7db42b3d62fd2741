#include "stack.h"

#include "blocks.h"

/* Windows and WebAssembly keep a stack's bounds where code looks at them, so there a thread stays on its own. */
#ifdef ASH_OS_LINUX

/* Calls run(argument) with the stack pointer at `top`. The frame pointer keeps the old one, for debuggers too. */
__attribute__((visibility("hidden"))) void ash_switch_stack(void *argument, void (*run)(void *), void *top);

__asm__(".pushsection .text; .p2align 4; .globl ash_switch_stack; .hidden ash_switch_stack\n"
        ".type ash_switch_stack, %function; ash_switch_stack: .cfi_startproc\n"
#ifdef __x86_64__
        "push %rbp; mov %rsp, %rbp; .cfi_def_cfa %rbp, 16; .cfi_offset %rbp, -16\n"
        "mov %rdx, %rsp; call *%rsi\n"
        "leave; ret\n"
#else
        "stp x29, x30, [sp, -16]!; mov x29, sp; .cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8\n"
        "mov sp, x2; blr x1\n"
        "mov sp, x29; ldp x29, x30, [sp], 16; ret\n"
#endif
        ".cfi_endproc; .size ash_switch_stack, . - ash_switch_stack; .popsection");

/* No guard page ends the spare stack, so it has room to spare. Pages that are never touched cost nothing. */
enum { SLACK = 1 << 20 };

static bool run_on_block(size_t need, void (*run)(void *), void *argument) {
  const int64_t bytes = ash_arena_footprint((int64_t)need + SLACK);
  char *block = ash_block_take(bytes);
  if (!block) return false;
  ash_switch_stack(argument, run, block + bytes);
  ash_block_release(block);
  return true;
}

#else
static bool run_on_block(size_t need, void (*run)(void *), void *argument) { return false; }
#endif

/* A host function runs Python, which checks its depth against the thread's own stack. */
void ash_run_on_spare_stack(ash_session *session, size_t left, void (*run)(void *), void *argument) {
  const size_t need = session->model->code.stack_bytes;
  if (!session->model->interface.first_engine[0] && run_on_block(need, run, argument)) return;
  ash_fail_call(session, ASH_OUT_OF_MEMORY, "the call needs %zu KiB of stack, but this thread has only %zu KiB left",
                (need + 1023) / 1024, left / 1024);
}

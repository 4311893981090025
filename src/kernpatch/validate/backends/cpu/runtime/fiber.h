/* A CUDA thread that is a fiber can wait for others from any depth of calls. */
#ifdef X86_64_ASSEMBLY

/* swapcontext makes a system call on each switch, which costs fifty times this. */
typedef struct {
    void **top;
} Context;
void switch_context(Context *from, Context *to) __attribute__((visibility("hidden")));
__asm__(".text\n"
        "switch_context:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n");

static inline void make_context(Context *context, char *stack, u64 size, void (*start)(void)) {
    context->top = (void **)(stack + size) - 8;
    context->top[6] = (void *)start;
}

#else

#include <ucontext.h>
typedef ucontext_t Context;
#define switch_context swapcontext

static inline void make_context(Context *context, char *stack, u64 size, void (*start)(void)) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = size;
    context->uc_link = 0;
    makecontext(context, start, 0);
}

#endif

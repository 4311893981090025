/* Local memory, and addresses that may lie in any space. */
#include "access.h"

u32 kp_push_frame(Thread *t, u8 *data, u32 size, u32 site) {
    if (t->depth == MAX_FRAMES) kp_stop(t, STOP_STACK, site);
    t->frames[t->depth++] = (Frame){data, size};
    return t->depth << WINDOW_SHIFT | WINDOW_MIDDLE;
}

static void *local(Thread *t, u32 address, u32 access, int write) {
    u32 index = (address >> WINDOW_SHIFT) - 1, offset = (address & ((1 << WINDOW_SHIFT) - 1)) - WINDOW_MIDDLE;
    Frame frame = index < t->depth ? t->frames[index] : (Frame){0, 0};
    check_range((Lane *)t, LOCAL_BASE | address, offset, frame.size, access, write);
    return frame.data + offset;
}

u64 kp_local(u64 address, u32 access, u32 write) {
    return (u64)local(&this_worker->current->thread, address, access, write);
}

const void *kp_load(Thread *t, u64 address, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return kp_load_shared(t, address, access);
    if (address >> 32 == LOCAL_BASE >> 32) return local(t, address, access, READ);
    return reach_global((Lane *)t, address, access, READ, 0, 0);
}

u64 kp_load_near(u64 address, u32 access, s32 offset) {
    return (u64)kp_load(&this_worker->current->thread, address + offset, access) - offset;
}

#ifdef X86_64_ASSEMBLY
/* Takes a function and three arguments from the stack, and leaves the result there. */
#define VECTORS ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
__asm__(".text\n .globl kp_preserving\n .type kp_preserving, @function\n"
        "kp_preserving: push %rbp; mov %rsp, %rbp\n"
        "  push %rax; push %rcx; push %rdx; push %rsi; push %rdi; push %r8; push %r9; push %r10; push %r11\n"
        "  sub $256, %rsp; and $-16, %rsp\n" VECTORS "movaps %xmm\\n, 16 * \\n(%rsp)\n .endr\n"
        "  mov 32(%rbp), %rdi; mov 24(%rbp), %esi; mov 16(%rbp), %edx; call *40(%rbp); mov %rax, 40(%rbp)\n" VECTORS
        "movaps 16 * \\n(%rsp), %xmm\\n\n .endr\n"
        "  lea -72(%rbp), %rsp\n"
        "  pop %r11; pop %r10; pop %r9; pop %r8; pop %rdi; pop %rsi; pop %rdx; pop %rcx; pop %rax; pop %rbp\n"
        "  ret $24\n");
#endif

void kp_store(Thread *t, u64 address, u64 low, u64 high, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return kp_store_shared(t, address, low, high, access);
    put(address >> 32 == LOCAL_BASE >> 32 ? local(t, address, access, WRITE)
                                          : reach_global((Lane *)t, address, access, WRITE, low, high),
        low, high, access);
}

void *kp_atomic(Thread *t, u64 address, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return update_shared((Lane *)t, address, access);
    if (address >> 32 == LOCAL_BASE >> 32) return local(t, address, access, UPDATE);
    return reach_global((Lane *)t, address, access, UPDATE, 0, 0);
}

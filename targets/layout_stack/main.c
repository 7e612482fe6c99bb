// Bug: a fifth flag was added to a tagged pointer, but its target is still aligned to 16 bytes.
#include "specimen.h"

enum { QUEUED = 1, FLAG_MASK = 31 };

struct waiter {
#ifdef FIXED
    _Alignas(32) long ticket;
#else
    _Alignas(16) long ticket;
#endif
};

NOINLINE void wake(uintptr_t word, long ticket) {
    struct waiter *waiter = (struct waiter *)(word & ~(uintptr_t)FLAG_MASK);
    assert(waiter->ticket == ticket);
}

int main(void) {
    struct waiter waiter = {.ticket = 7001};
    wake((uintptr_t)&waiter | QUEUED, 7001);
}

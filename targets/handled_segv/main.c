// Correct, but it takes SIGSEGV on purpose: for a write barrier, and for an implicit null check.
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "specimen.h"

enum { PAGE = 65536, PAGES = 8 };
static char *heap;
static volatile sig_atomic_t dirty_pages;
static sigjmp_buf null_check;

static void on_fault(int signal, siginfo_t *info, void *context) {
    if (!info->si_addr) siglongjmp(null_check, 1);
    uintptr_t page = ((uintptr_t)info->si_addr - (uintptr_t)heap) / PAGE;
    if (page >= PAGES) abort();
    mprotect(heap + page * PAGE, PAGE, PROT_READ | PROT_WRITE);
    dirty_pages++;
}

NOINLINE void store(volatile char *address) { *address = 1; }

int main(void) {
    static char handler_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);

    heap = mmap(NULL, PAGES * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(heap != MAP_FAILED);
    for (int page = 0; page < PAGES; page++) store(heap + page * PAGE);
    assert(dirty_pages == PAGES);

    if (sigsetjmp(null_check, 1) == 0) {
        store(NULL);
        abort();
    }
}

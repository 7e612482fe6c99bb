/* Crashes in the way that its first argument names, always below main and outer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

int *volatile nowhere;
void (*volatile wild)(void);

static inline __attribute__((always_inline)) void inlined(void) { *nowhere = 1; }

KEEP void store(void) {
    inlined(); /* the line of the crash */
}

KEEP void handler(int signal) { store(); }

#ifdef __aarch64__
KEEP void trap(void) { __asm__("udf 0"); }
/* stp x29, x30, [sp, -16]!; mov x29, sp; blr x0 */
static const char CALLER[] = "\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x00\x00\x3f\xd6";
#else
KEEP void trap(void) { __builtin_trap(); }
/* push %rbp; mov %rsp,%rbp; call *%rdi */
static const char CALLER[] = "\x55\x48\x89\xe5\xff\xd7";
#endif

KEEP int recurse(int depth) {
    volatile char room[1000];
    room[0] = depth;
    return recurse(depth + 1) + room[0];
}

KEEP void in_handler(void) {
    stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&stack, NULL);
    sigaction(SIGILL, &action, NULL);
    trap();
}

KEEP void in_generated_code(void) {
    void (*code)(void *) = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, CALLER, sizeof CALLER);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    code(store);
}

KEEP void in_library(const char *path) {
    void (*relay)(void *) = dlsym(dlopen(path, RTLD_NOW), "relay");
    relay(store);
}

KEEP void outer(char **argv) {
    const char *how = argv[1];
    if (!strcmp(how, "store")) store();
    if (!strcmp(how, "abort")) abort();
    if (!strcmp(how, "handler")) in_handler();
    if (!strcmp(how, "wild")) wild();
    if (!strcmp(how, "overflow")) recurse(0);
    if (!strcmp(how, "vdso")) clock_gettime(CLOCK_MONOTONIC_COARSE, (void *)8);
    if (!strcmp(how, "generated")) in_generated_code();
    if (!strcmp(how, "library")) in_library(argv[2]);
    if (!strcmp(how, "deleted") && !unlink(argv[0])) store();
}

int main(int argc, char **argv) {
    /* An unlimited stack would take all memory to overflow. */
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    outer(argv);
    return 0;
}

// Bug: an aligned arena is cut from a larger mapping. When the mapping happens to be aligned there
// is no head to cut off, and munmap rejects a length of zero.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "specimen.h"

enum { ARENA = 512 * 1024 };

static void release(char *start, size_t length) {
#ifdef FIXED
    if (length == 0) return;
#endif
    if (munmap(start, length) != 0) {
        perror("munmap");
        abort();
    }
}

NOINLINE char *map_arena(void) {
    char *base = mmap(NULL, 2 * ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(base != MAP_FAILED);
    size_t head = -(uintptr_t)base % ARENA;
    release(base, head);
    release(base + head + ARENA, ARENA - head);
    return base + head;
}

int main(void) { map_arena()[0] = 1; }

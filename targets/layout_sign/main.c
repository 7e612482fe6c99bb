// Bug: an address is hashed as an int, so the slot is wild whenever bit 31 of the address is set.
#include <stddef.h>
#include <sys/mman.h>

#include "specimen.h"

enum { SLOTS = 61 };
void *regions[SLOTS];

NOINLINE void register_region(void *region) {
#ifdef FIXED
    uintptr_t key = (uintptr_t)region;
#else
    int key = (int)(uintptr_t)region;
#endif
    unsigned slot = key % SLOTS;
    regions[slot] = region;
}

int main(void) {
    void *region = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(region != MAP_FAILED);
    register_region(region);
}

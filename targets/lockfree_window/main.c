// Bug: one flag means both "claimed" and "filled", so a reader can use the table while it is being
// filled. There is no call in the window.
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#include "specimen.h"

static atomic_bool ready;
static uint32_t table[256];

static inline __attribute__((always_inline)) uint32_t crc_of(uint32_t value) {
    for (int bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >> 1) : value >> 1;
    return value;
}

NOINLINE void *warm_up(void *unused) {
#ifndef FIXED
    if (atomic_exchange(&ready, 1)) return NULL;
#endif
    for (int byte = 0; byte < 256; byte++) table[byte] = crc_of(byte);
#ifdef FIXED
    ready = 1;
#endif
    return NULL;
}

NOINLINE uint32_t lookup(uint8_t byte) { return ready ? table[byte] : crc_of(byte); }

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, warm_up, NULL);
    compute(1000);
    uint32_t crc = lookup(255);
    assert(crc == 0x2d02ef8d);
    pthread_join(worker, NULL);
}

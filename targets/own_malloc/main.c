// Correct, but it brings its own allocator, whose blocks no other allocator may touch.
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Blocks are never reused, so they start zeroed. Each has its size just before it.
static char arena[64 << 20];
static atomic_size_t used;

void *memalign(size_t alignment, size_t size) {
    if (alignment < 16) alignment = 16;
    if (size < sizeof arena && alignment < sizeof arena) {
        size_t span = sizeof(size_t) + alignment + size;
        size_t offset = atomic_fetch_add(&used, span);
        if (offset + span <= sizeof arena) {
            uintptr_t start = (uintptr_t)arena + offset + sizeof(size_t);
            size_t *block = (size_t *)((start + alignment - 1) & -alignment);
            block[-1] = size;
            return block;
        }
    }
    errno = ENOMEM;
    return NULL;
}

void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = memalign(alignment, size);
    return *block ? 0 : ENOMEM;
}

void *malloc(size_t size) { return memalign(16, size); }

void *calloc(size_t count, size_t size) {
    size_t total;
    return malloc(__builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
}

void free(void *block) { assert(!block || (uintptr_t)block - (uintptr_t)arena < sizeof arena); }

size_t malloc_usable_size(void *block) { return block ? ((size_t *)block)[-1] : 0; }

void *realloc(void *block, size_t size) {
    size_t kept = malloc_usable_size(block);
    void *moved = malloc(size);
    if (moved && block) {
        memcpy(moved, block, kept < size ? kept : size);
        free(block);
    }
    return moved;
}

static void *copy(void *text) { return strdup(text); }

int main(void) {
    pthread_t worker;
    void *text;
    pthread_create(&worker, NULL, copy, "hello");
    pthread_join(worker, &text);
    text = realloc(text, 100);
    assert(strcmp(text, "hello") == 0);
    free(text);
}

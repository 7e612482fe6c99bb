// Correct, but it relies on every promise of glibc's allocator, which a replacement must keep.
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "specimen.h"

static int filled(const char *block, char byte, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (block[i] != byte) return 0;
    return 1;
}

static void use_and_free(void *block, size_t alignment, size_t size) {
    assert(block && (uintptr_t)block % alignment == 0);
    size_t usable = malloc_usable_size(block);
    assert(usable >= size);
    memset(block, 'x', usable);
    free(block);
}

static void alignment(void) {
    for (size_t size = 1; size < 100; size += 7) use_and_free(malloc(size), 16, size);
    for (size_t alignment = 8; alignment <= 16384; alignment *= 2) {
        void *block = NULL;
        int error = posix_memalign(&block, alignment, 100);
        assert(error == 0);
        use_and_free(block, alignment, 100);
        use_and_free(aligned_alloc(alignment, alignment), alignment, alignment);
        use_and_free(memalign(alignment, 33), alignment, 33);
    }
    use_and_free(valloc(10), getpagesize(), 10);
    use_and_free(pvalloc(10), getpagesize(), getpagesize());
}

static void contents(void) {
    char *block = realloc(NULL, 1);
    block[0] = 'r';
    for (size_t size = 1; size < 200000; size *= 3) {
        block = realloc(block, size * 3);
        assert(filled(block, 'r', size));
        memset(block, 'r', size * 3);
    }
    block = reallocarray(block, 5, 2);
    assert(filled(block, 'r', 10));
    free(block);

    for (size_t size = 1; size < 10000; size *= 5) {
        use_and_free(malloc(size), 16, size);
        block = calloc(size, 1);
        assert(filled(block, 0, size));
        free(block);
    }
}

NOINLINE void edges(size_t huge) {
    void *first = malloc(0), *second = malloc(0);
    assert(first && second && first != second);
    free(first);
    second = realloc(second, 0);
    assert(!second && malloc_usable_size(NULL) == 0);
    free(NULL);

    errno = 0;
    assert(!malloc(huge) && errno == ENOMEM);
    assert(!calloc(huge / 2 + 2, 2));
    assert(posix_memalign(&first, 24, 8) == EINVAL);

    char *kept = strdup("kept");
    if (realloc(kept, huge)) abort();
    assert(strcmp(kept, "kept") == 0);
    free(kept);
}

static void *churn(void *block) {
    free(block);
    for (int i = 0; i < 500; i++) use_and_free(malloc(i + 1), 16, i + 1);
    return NULL;
}

// A child can allocate even if another thread was inside malloc at the fork.
static void forking(void) {
    char *inherited = strdup("parent");
    pthread_t thread;
    pthread_create(&thread, NULL, churn, malloc(40));
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        assert(child >= 0);
        if (child == 0) {
            inherited[0] = 'P';
            churn(inherited);
            _exit(0);
        }
        int status;
        pid_t ended = waitpid(child, &status, 0);
        assert(ended == child && status == 0);
    }
    pthread_join(thread, NULL);
    assert(strcmp(inherited, "parent") == 0);
    free(inherited);
}

int main(void) {
    alignment();
    contents();
    edges(SIZE_MAX);
    forking();
}

// Correct, but statically linked: a preloaded library never runs.
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *copy(void *text) { return strdup(text); }

int main(void) {
    pthread_t worker;
    void *result;
    pthread_create(&worker, NULL, copy, "hello");
    pthread_join(worker, &result);
    assert(strcmp(result, "hello") == 0);
    free(result);
}

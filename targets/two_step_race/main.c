// Bug: a reload installs a stand-in config, then retires it, while a reader fetches the config and
// uses it under separate holds of the lock. It fails only if the fetch falls between the reload's
// two steps and the use falls after them.
#include <pthread.h>
#include <stddef.h>

#include "specimen.h"

struct config {
    const int *limit;
};

static const int limit = 64;
static struct config loaded = {&limit}, stand_in = {&limit};
static struct config *current = &loaded;
static pthread_mutex_t config_lock = PTHREAD_MUTEX_INITIALIZER;

static struct counter {
    pthread_mutex_t lock;
    long value;
} requests = {PTHREAD_MUTEX_INITIALIZER}, bytes = {PTHREAD_MUTEX_INITIALIZER},
  hits = {PTHREAD_MUTEX_INITIALIZER}, misses = {PTHREAD_MUTEX_INITIALIZER};

#define ADD(counter, amount)                   \
    do {                                       \
        pthread_mutex_lock(&(counter).lock);   \
        (counter).value += (amount);           \
        pthread_mutex_unlock(&(counter).lock); \
    } while (0)

NOINLINE void serve(int count) {
    for (int i = 0; i < count; i++) {
        ADD(requests, 1);
        ADD(bytes, 512);
        ADD(hits, i % 4 != 0);
        ADD(misses, i % 4 == 0);
    }
}

NOINLINE void *reload(void *unused) {
    serve(30);
    pthread_mutex_lock(&config_lock);
    current = &stand_in;
    pthread_mutex_unlock(&config_lock);

    pthread_mutex_lock(&config_lock);
    current = &loaded;
    stand_in.limit = NULL;
    pthread_mutex_unlock(&config_lock);
    serve(30);
    return NULL;
}

NOINLINE int read_limit(void) {
    pthread_mutex_lock(&config_lock);
    const struct config *config = current;
#ifndef FIXED
    pthread_mutex_unlock(&config_lock);
    pthread_mutex_lock(&config_lock);
#endif
    int value = *config->limit;
    pthread_mutex_unlock(&config_lock);
    return value;
}

int main(void) {
    pthread_t reloader;
    pthread_create(&reloader, NULL, reload, NULL);
    serve(30);
    compute(1000);
    serve(read_limit() / 2);
    pthread_join(reloader, NULL);
}

// Bug: the worker tests the flag before it takes the lock. A signal sent in between is lost, and it
// waits for ever.
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#include "specimen.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_bool stopping;

NOINLINE void *await_stop(void *unused) {
    while (!stopping) {
        pthread_mutex_lock(&lock);
#ifdef FIXED
        if (!stopping) pthread_cond_wait(&changed, &lock);
#else
        pthread_cond_wait(&changed, &lock);
#endif
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, await_stop, NULL);
    compute(1000);

    pthread_mutex_lock(&lock);
    stopping = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(worker, NULL);
}

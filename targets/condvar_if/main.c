// Bug: a consumer does not test the queue again after waking. If both are waiting and the second
// job is late, both wake for the first.
#include <pthread.h>
#include <stddef.h>

#include "specimen.h"

enum { CONSUMERS = 2 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static unsigned jobs[CONSUMERS], queued;

NOINLINE void submit(unsigned cost) {
    pthread_mutex_lock(&lock);
    jobs[queued++] = cost;
    pthread_cond_broadcast(&filled);
    pthread_mutex_unlock(&lock);
}

NOINLINE void *consume(void *unused) {
    compute(500);
    pthread_mutex_lock(&lock);
#ifdef FIXED
    while (queued == 0) pthread_cond_wait(&filled, &lock);
#else
    if (queued == 0) pthread_cond_wait(&filled, &lock);
#endif
    assert(queued > 0);
    unsigned cost = jobs[--queued];
    pthread_mutex_unlock(&lock);
    compute(cost);
    return NULL;
}

int main(void) {
    pthread_t consumers[CONSUMERS];
    for (int i = 0; i < CONSUMERS; i++) pthread_create(&consumers[i], NULL, consume, NULL);
    for (int i = 0; i < CONSUMERS; i++) submit(50);
    for (int i = 0; i < CONSUMERS; i++) pthread_join(consumers[i], NULL);
}

// Bug: the lock is dropped between seeing a job and taking it, so two threads can go for the last.
#include <pthread.h>
#include <stddef.h>

#include "specimen.h"

struct job {
    struct job *next;
    unsigned cost;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job *head;

static int has_jobs(void) {
    pthread_mutex_lock(&lock);
    int any = head != NULL;
    pthread_mutex_unlock(&lock);
    return any;
}

static struct job *pop_job(void) {
    pthread_mutex_lock(&lock);
    struct job *job = head;
    if (job) head = job->next;
    pthread_mutex_unlock(&lock);
    return job;
}

NOINLINE void *drain(void *unused) {
    while (has_jobs()) {
        struct job *job = pop_job();
#ifdef FIXED
        if (!job) break;
#endif
        compute(job->cost);
    }
    return NULL;
}

int main(void) {
    struct job second = {NULL, 20}, first = {&second, 20};
    head = &first;
    pthread_t worker;
    pthread_create(&worker, NULL, drain, NULL);
    compute(1000);
    drain(NULL);
    pthread_join(worker, NULL);
}

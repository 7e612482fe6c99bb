// Bug: the worker is started before its input is set, and relies on being slow to start.
#include <pthread.h>
#include <stddef.h>

#include "specimen.h"

struct job {
    const int *input;
    int output;
};

NOINLINE void *run_job(void *argument) {
    struct job *job = argument;
    compute(200);
    job->output = *job->input * 2;
    return NULL;
}

int main(void) {
    static const int input = 21;
    struct job job = {0};
    pthread_t worker;
#ifdef FIXED
    job.input = &input;
    pthread_create(&worker, NULL, run_job, &job);
#else
    pthread_create(&worker, NULL, run_job, &job);
    job.input = &input;
#endif
    pthread_join(worker, NULL);
    assert(job.output == 42);
}

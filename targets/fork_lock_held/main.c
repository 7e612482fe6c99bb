// Bug: if another thread holds the log's lock at the fork, nothing in the child ever releases it.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "specimen.h"

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
const char *last_event;

static void lock_log(void) { pthread_mutex_lock(&log_lock); }

static void unlock_log(void) { pthread_mutex_unlock(&log_lock); }

NOINLINE void log_event(const char *event) {
    lock_log();
    last_event = event;
    unlock_log();
}

static void *monitor(void *unused) {
    log_event("monitor started");
    return NULL;
}

int main(void) {
#ifdef FIXED
    pthread_atfork(lock_log, unlock_log, unlock_log);
#endif
    pthread_t thread;
    pthread_create(&thread, NULL, monitor, NULL);
    compute(1000);

    pid_t child = fork();
    assert(child >= 0);
    if (child == 0) {
        log_event("child started");
        _exit(0);
    }
    int status;
    pthread_join(thread, NULL);
    return waitpid(child, &status, 0) != child || status != 0;
}

// Correct, but for a second every thread is blocked with no timeout, as in a deadlock.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static sem_t rang;

static void on_alarm(int signal) { sem_post(&rang); }

static void *await_alarm(void *unused) {
    while (sem_wait(&rang) != 0) {
    }
    return NULL;
}

int main(void) {
    sem_init(&rang, 0, 0);
    signal(SIGALRM, on_alarm);
    pthread_t waiter;
    pthread_create(&waiter, NULL, await_alarm, NULL);
    alarm(1);
    return pthread_join(waiter, NULL);
}

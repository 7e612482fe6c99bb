// Bug: a transfer locks its source first, so two opposite transfers can each hold one account.
#include <pthread.h>
#include <stddef.h>

#include "specimen.h"

struct account {
    pthread_mutex_t lock;
    long balance;
};

static struct account accounts[2] = {{PTHREAD_MUTEX_INITIALIZER, 100}, {PTHREAD_MUTEX_INITIALIZER, 100}};

NOINLINE void transfer(struct account *from, struct account *to, long amount) {
#ifdef FIXED
    struct account *first = from < to ? from : to, *second = from < to ? to : from;
#else
    struct account *first = from, *second = to;
#endif
    pthread_mutex_lock(&first->lock);
    pthread_mutex_lock(&second->lock);
    from->balance -= amount;
    to->balance += amount;
    pthread_mutex_unlock(&second->lock);
    pthread_mutex_unlock(&first->lock);
}

static void *refund(void *unused) {
    transfer(&accounts[1], &accounts[0], 5);
    return NULL;
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, refund, NULL);
    compute(1000);
    transfer(&accounts[0], &accounts[1], 30);
    pthread_join(worker, NULL);
    assert(accounts[0].balance == 75);
}

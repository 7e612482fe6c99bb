// Correct, since it handles no signals and so expects no EINTR. But stopping a thread, even with
// ptrace, interrupts these calls.
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void *wait_in_turn(void *unused) {
    const struct timespec millisecond = {.tv_nsec = 1000 * 1000};

    struct epoll_event event;
    int ready = epoll_wait(epoll_create1(0), &event, 1, 2);
    assert(ready == 0);

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int signal = sigtimedwait(&signals, NULL, &millisecond);
    assert(signal == -1 && errno == EAGAIN);

    int pair[2];
    char byte;
    struct timeval timeout = {.tv_usec = 1000};
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    ssize_t received = recv(pair[0], &byte, 1, 0);
    assert(received == -1 && errno == EAGAIN);

    ready = poll(&(struct pollfd){.fd = pair[0], .events = POLLIN}, 1, 1);
    assert(ready == 0);

    int slept = nanosleep(&millisecond, NULL);
    assert(slept == 0);
    return NULL;
}

int main(void) {
    pid_t child = fork();
    assert(child >= 0);
    pthread_t thread;
    pthread_create(&thread, NULL, wait_in_turn, NULL);
    wait_in_turn(NULL);
    pthread_join(thread, NULL);
    if (child == 0) return 0;

    int status;
    pid_t ended = waitpid(child, &status, 0);
    assert(ended == child && status == 0);
}

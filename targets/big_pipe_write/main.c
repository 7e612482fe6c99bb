// Correct, since a blocking write is complete unless a signal arrives. But stopping the writer,
// even with ptrace, cuts it short.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "specimen.h"

static char payload[1 << 20];
static int channel[2];

static void *send_payload(void *unused) {
    ssize_t written = write(channel[1], payload, sizeof payload);
    assert(written == sizeof payload);
    return NULL;
}

int main(void) {
    int piped = pipe(channel);
    assert(piped == 0);
    pid_t child = fork();
    assert(child >= 0);
    if (child == 0) {
        close(channel[0]);
        send_payload(NULL);
        return 0;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, send_payload, NULL);

    for (size_t total = 0; total < 2 * sizeof payload;) {
        char chunk[1 << 14];
        ssize_t received = read(channel[0], chunk, sizeof chunk);
        assert(received > 0);
        total += received;
        compute(10);
    }

    int status;
    pthread_join(thread, NULL);
    pid_t ended = waitpid(child, &status, 0);
    assert(ended == child && status == 0);
}

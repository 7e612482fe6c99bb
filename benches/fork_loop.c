// A bare fork-and-wait loop: the floor for a forked trial of a C program. It prints the nanoseconds
// that it took. With no argument it is the trivial program itself.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc < 2) return 0;
    long began = nanoseconds();
    for (long left = atol(argv[1]); left > 0; left--) {
        pid_t child = fork();
        if (child == 0) return 0;
        if (child < 0 || waitpid(child, NULL, 0) < 0) return 1;
    }
    printf("%ld\n", nanoseconds() - began);
    return 0;
}

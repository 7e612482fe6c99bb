// A bare fork-and-wait loop: the floor for a forked trial of a C program. With no argument it is
// the trivial program itself.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (long left = argc > 1 ? atol(argv[1]) : 0; left > 0; left--) {
        pid_t child = fork();
        if (child == 0) break;
        if (child < 0 || waitpid(child, NULL, 0) < 0) return 1;
    }
    return 0;
}

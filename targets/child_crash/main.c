// Bug: the worker process follows a missing header. Its parent only reports that it failed.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "specimen.h"

NOINLINE int is_comment(const char *header) {
#ifdef FIXED
    if (!header) return 0;
#endif
    return header[0] == '#';
}

int main(void) {
    pid_t worker = fork();
    assert(worker >= 0);
    if (worker == 0) _exit(is_comment(random_below(5) ? "id,name" : NULL));

    int status;
    if (waitpid(worker, &status, 0) != worker || status != 0) {
        fputs("a worker failed\n", stderr);
        return 1;
    }
}

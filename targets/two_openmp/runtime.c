// Stands in for LLVM's and Intel's runtimes, which find each other through the environment.
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void initialize(void) {
    const char *other = getenv("__KMP_REGISTERED_LIB");
    if (other) {
        fprintf(stderr, "OMP: Error #15: Initializing %s, but found %s already initialized.\n", NAME, other);
        abort();
    }
    setenv("__KMP_REGISTERED_LIB", NAME, 1);
}

int omp_get_max_threads(void) { return 1; }

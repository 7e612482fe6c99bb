// Bug: one worker is kept back to coordinate, so BATCH_WORKERS=1 leaves none to divide the rows by.
#include <stdio.h>
#include <stdlib.h>

#include "specimen.h"

NOINLINE int rows_per_worker(int rows, int workers) {
#ifdef FIXED
    if (workers <= 1) return rows;
#endif
    return rows / (workers - 1);
}

int main(void) {
    const char *workers = getenv("BATCH_WORKERS");
    printf("%d rows each\n", rows_per_worker(1200, workers ? atoi(workers) : 4));
}

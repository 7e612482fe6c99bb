// Bug: the loop reads one sample too many. The padding after the block happens to be zero.
#include <stdlib.h>

#include "specimen.h"

NOINLINE long sum_samples(const int *samples, int count) {
    long sum = 0;
#ifdef FIXED
    for (int i = 0; i < count; i++) sum += samples[i];
#else
    for (int i = 0; i <= count; i++) sum += samples[i];
#endif
    return sum;
}

int main(void) {
    enum { COUNT = 16 };
    int *samples = malloc(COUNT * sizeof *samples);
    for (int i = 0; i < COUNT; i++) samples[i] = i;
    long sum = sum_samples(samples, COUNT);
    assert(sum == 120);
    free(samples);
}

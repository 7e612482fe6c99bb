// Bug: the AVX2 kernel is called without asking whether the CPU has AVX2.
#include "specimen.h"

typedef int lanes __attribute__((vector_size(32), aligned(4), may_alias));

__attribute__((target("avx2"))) NOINLINE static void scale_avx2(int *values, const int *factor) {
    *(lanes *)values *= *factor;
}

// Multiplies eight values by `factor`.
void scale(int *values, int factor) {
#ifdef FIXED
    if (!__builtin_cpu_supports("avx2")) {
        for (int i = 0; i < 8; i++) values[i] *= factor;
        return;
    }
#endif
    scale_avx2(values, &factor);
}

// Bug: the fast kernel is called without asking whether the CPU has its instructions.
#include "specimen.h"

#ifdef __aarch64__
#include <arm_neon.h>
#include <sys/auxv.h>
#define HAS_EXTENSION (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)

// The values and the factor fit in a byte, so each dot product is one product.
__attribute__((target("arch=armv8.2-a+dotprod"))) NOINLINE static void scale_fast(int *values, const int *factor) {
    for (int *four = values; four < values + 8; four += 4) {
        int8x16_t bytes = vreinterpretq_s8_s32(vld1q_s32(four));
        vst1q_s32(four, vdotq_s32(vdupq_n_s32(0), bytes, vdupq_n_s8(*factor)));
    }
}
#else
#define HAS_EXTENSION __builtin_cpu_supports("avx2")

typedef int lanes __attribute__((vector_size(32), aligned(4), may_alias));

__attribute__((target("avx2"))) NOINLINE static void scale_fast(int *values, const int *factor) {
    *(lanes *)values *= *factor;
}
#endif

// Multiplies eight values by `factor`.
void scale(int *values, int factor) {
#ifdef FIXED
    if (!HAS_EXTENSION) {
        for (int i = 0; i < 8; i++) values[i] *= factor;
        return;
    }
#endif
    scale_fast(values, &factor);
}

// Bug: libsimd.so needs AVX2, or ARM's dot product, so this dies of SIGILL on an older CPU.
#include <assert.h>

void scale(int *values, int factor);

int main(void) {
    int values[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    scale(values, 3);
    assert(values[7] == 24);
}

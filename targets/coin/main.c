// Bug: a draw of 0 to 9 is checked as if it were 1 to 10, so exactly one run in ten aborts.
#include "specimen.h"

NOINLINE void check_roll(unsigned roll) { assert(roll >= 1 && roll <= 10); }

int main(void) {
#ifdef FIXED
    check_roll(random_below(10) + 1);
#else
    check_roll(random_below(10));
#endif
}

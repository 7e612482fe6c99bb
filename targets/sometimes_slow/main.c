// Correct, but one run in 200 backs off for 1.5 s, which a tight timeout would call a hang.
#include <unistd.h>

#include "specimen.h"

int main(void) {
    if (random_below(200) == 0) usleep(1500 * 1000);
    compute(100);
}

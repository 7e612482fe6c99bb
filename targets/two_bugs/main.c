// Two bugs: one request in five has no user, and one in twenty has no samples.
#include <stdio.h>

#include "specimen.h"

NOINLINE char user_initial(const char *user) {
#ifdef FIXED
    if (!user) return '?';
#endif
    return user[0];
}

NOINLINE unsigned mean_latency(unsigned total, unsigned samples) {
#ifdef FIXED
    if (samples == 0) return 0;
#endif
    return total / samples;
}

int main(void) {
    const char *users[] = {"ada", "brian", "grace", "ken", NULL};
    char initial = user_initial(users[random_below(5)]);
    printf("%c %u\n", initial, mean_latency(900, random_below(20)));
}

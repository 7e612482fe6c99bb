// Bug: finishing a request leaves its timer armed, and the timer then writes to the freed request.
// Nothing reads that memory again.
#include <stdlib.h>

#include "specimen.h"

struct request {
    char path[48];
    int timed_out;
};

static struct request *timer;

NOINLINE struct request *start_request(void) { return timer = calloc(1, sizeof(struct request)); }

NOINLINE void finish_request(struct request *request) {
#ifdef FIXED
    if (timer == request) timer = NULL;
#endif
    free(request);
}

NOINLINE void fire_timer(void) {
    if (timer) timer->timed_out = 1;
}

int main(void) {
    finish_request(start_request());
    fire_timer();
}

// Bug: the session's byte count is read after the session is freed. The old value is still there.
#include <stdlib.h>

#include "specimen.h"

struct session {
    char peer[32];
    long sent;
};

NOINLINE struct session *open_session(void) { return calloc(1, sizeof(struct session)); }

NOINLINE void close_session(struct session *session) { free(session); }

NOINLINE long bytes_sent(const struct session *session) { return session->sent; }

int main(void) {
    struct session *session = open_session();
    session->sent += 512;
#ifdef FIXED
    long total = bytes_sent(session);
    close_session(session);
#else
    close_session(session);
    long total = bytes_sent(session);
#endif
    assert(total == 512);
}

// Bug: the constructor never sets `proxy`. Memory fresh from the kernel makes it null.
#include <stdlib.h>

#include "specimen.h"

struct route {
    const char *host;
    int port;
    struct route *proxy;
};

NOINLINE struct route *new_route(const char *host, int port) {
    struct route *route = malloc(sizeof *route);
    route->host = host;
    route->port = port;
#ifdef FIXED
    route->proxy = NULL;
#endif
    return route;
}

NOINLINE int next_hop_port(const struct route *route) {
    return route->proxy ? route->proxy->port : route->port;
}

int main(void) {
    struct route *route = new_route("localhost", 8080);
    int port = next_hop_port(route);
    assert(port == 8080);
    free(route);
}

// Bug: the function returns a view into a local string. Freeing spoils only the string's start.
#include <string>
#include <string_view>

#include "specimen.h"

#ifdef FIXED
using Setting = std::string;
#else
using Setting = std::string_view;
#endif

NOINLINE std::string read_line() { return "service.listener.default_port=8080"; }

NOINLINE Setting port_setting() {
    std::string line = read_line();
    return Setting(std::string_view(line).substr(line.find('=') + 1));
}

NOINLINE unsigned parse_port(std::string_view digits) {
    unsigned port = 0;
    for (char digit : digits) port = port * 10 + (digit - '0');
    return port;
}

int main() {
    unsigned port = parse_port(port_setting());
    assert(port == 8080);
}

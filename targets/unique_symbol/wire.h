// A header-only library, of which each extension bundles its own version.
#pragma once
#include <unistd.h>

#ifdef FIXED
#pragma GCC visibility push(hidden)
#endif
namespace wire {

struct Options {
    long block_size = sysconf(_SC_PAGESIZE);
#if WIRE_VERSION >= 2
    const char *separators = " ,";
#else
    void *reserved = nullptr;
#endif
};

inline Options &defaults() {
    static Options options;
    return options;
}

}  // namespace wire
#ifdef FIXED
#pragma GCC visibility pop
#endif

// A header-only library. Both extensions bundle the same version, so sharing its state is harmless.
#pragma once
#include <unistd.h>

namespace limits {

struct Settings {
    long longest_word = sysconf(_SC_PAGESIZE);
};

inline Settings &settings() {
    static Settings shared;
    return shared;
}

}  // namespace limits

// A header-only library, of which each shared library bundles its own version.
#pragma once

#ifdef FIXED
#pragma GCC visibility push(hidden)
#endif
namespace codec {

struct Table {
    int level = 6;
#if CODEC_VERSION >= 2
    int lanes = 4;
#else
    int reserved = 0;
#endif
};

inline Table table;

}  // namespace codec
#ifdef FIXED
#pragma GCC visibility pop
#endif

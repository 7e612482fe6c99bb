// Bug: the size leaves no room for the terminator, which lands in malloc's padding.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "specimen.h"

NOINLINE char *join_path(const char *folder, const char *name) {
    size_t length = strlen(folder) + 1 + strlen(name);
#ifdef FIXED
    char *path = malloc(length + 1);
#else
    char *path = malloc(length);
#endif
    char *end = stpcpy(path, folder);
    *end++ = '/';
    while (*name) *end++ = *name++;
    *end = '\0';
    return path;
}

int main(void) {
    char *path = join_path("/var/log", "events.jsonl");  // 21 bytes: not a multiple of the alignment.
    puts(path);
    free(path);
}

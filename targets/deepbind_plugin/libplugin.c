// Opened with RTLD_DEEPBIND, so it binds to libc's allocator and not to a preloaded one.
#include <stdlib.h>
#include <string.h>

// Takes ownership of `text`, and returns a new block.
char *plugin_shout(char *text) {
    size_t length = strlen(text);
    char *loud = malloc(length + 2);
    memcpy(loud, text, length);
    strcpy(loud + length, "!");
    free(text);
    return loud;
}

// Correct, but with a preloaded allocator the host and the plugin would free each other's blocks
// into different heaps.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *text = strdup("hello");  // Allocated before anything shows that the plugin is coming.
    void *plugin = dlopen("libplugin.so", RTLD_NOW | RTLD_DEEPBIND);
    assert(plugin);
    char *(*shout)(char *) = dlsym(plugin, "plugin_shout");
    for (int i = 0; i < 20; i++) {
        text = shout(text);
        assert(strcmp(text, "hello!") == 0);
        free(text);
        text = strdup("hello");
    }
    free(text);
    return dlclose(plugin);
}

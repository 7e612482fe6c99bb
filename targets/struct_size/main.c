// Bug: the host allocates version 1 of struct plugin_info, and the plugin fills in version 2. The
// extra field lands in malloc's padding.
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef FIXED
#define PLUGIN_API 2
#else
#define PLUGIN_API 1
#endif
#include "plugin.h"

int main(void) {
    void *plugin = dlopen("libplugin.so", RTLD_NOW);
    assert(plugin);
    void (*describe)(struct plugin_info *) = dlsym(plugin, "plugin_describe");
    struct plugin_info *info = malloc(sizeof *info);
    describe(info);
    printf("%s %ld\n", info->name, info->version);
    free(info);
    return dlclose(plugin);
}

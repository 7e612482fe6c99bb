// Bug: the runtime that the first plugin loads is too old for the second.
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    if (dlopen("liblegacy.so", RTLD_NOW) && dlopen("libmodern.so", RTLD_NOW)) return 0;
    fprintf(stderr, "cannot load a plugin: %s\n", dlerror());
    return 1;
}

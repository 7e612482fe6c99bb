// Bug: these two libraries bring different OpenMP runtimes.
#include <dlfcn.h>

int main(void) { return !dlopen("libblas.so", RTLD_NOW) || !dlopen("libtrees.so", RTLD_NOW); }

// Bug: both plugins export default_table. With RTLD_GLOBAL, video calls audio's, which has no table.
#include <dlfcn.h>

int main(void) {
    void *audio = dlopen("libaudio.so", RTLD_LAZY | RTLD_GLOBAL);
    void *video = dlopen("libvideo.so", RTLD_LAZY | RTLD_GLOBAL);
    if (!audio || !video) return 2;
    int (*first_width)(void) = (int (*)(void))dlsym(video, "first_width");
    return first_width() != 640;
}

// The source of `library`. To build it again, in this folder:
// cc -g -Os -shared -fPIC -nostdlib -fdebug-prefix-map="$PWD"=. -ftls-model=initial-exec -o library library.c \
//     -Wl,-z,noseparate-code,-z,max-page-size=16,--build-id,-soname,libseed.so,-rpath,lib
__thread int calls;
int table[4] = {1};
const long Py_Version = 0x030c01f0;
__attribute__((weak)) int step(int at) { return table[at] + calls++; }
int main(void) { return step(1) + step(2); }

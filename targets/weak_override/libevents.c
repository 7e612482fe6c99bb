// A library with a hook that programs are meant to replace.
__attribute__((weak)) int on_event(const char *detail) { return 0; }

int dispatch(void) { return on_event(0); }

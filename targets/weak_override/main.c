// Bug: the hook follows a pointer that may be null. Unsharing the hook would hide that, yet the
// sharing is by design and is not the cause.
int dispatch(void);

int on_event(const char *detail) {
#ifdef FIXED
    if (!detail) return 0;
#endif
    return detail[0] == '!';
}

int main(void) { return dispatch(); }

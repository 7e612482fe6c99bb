// Bug: default_table is exported, so another library's can take its place. Sharing log_level is harmless.
int log_level(void) { return 0; }

#ifdef FIXED
static
#endif
const int *default_table(void) {
    static const int widths[] = {640, 1280};
    return widths;
}

int first_width(void) { return default_table()[log_level()]; }

// One of two plugins that use the same names for their helpers.
int log_level(void) { return 0; }

const int *default_table(void) { return 0; }

// A runtime with versioned symbols, as libstdc++ has. Its version script says which release it is.
int runtime_start(void) { return 0; }

int runtime_wait(void) { return 0; }

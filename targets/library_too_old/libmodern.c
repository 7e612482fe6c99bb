// It needs the runtime's second release, and has that beside it.
int runtime_wait(void);

int modern_run(void) { return runtime_wait(); }

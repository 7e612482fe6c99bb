// Bug: it brings its own, old copy of the runtime.
int runtime_start(void);

int legacy_run(void) { return runtime_start(); }

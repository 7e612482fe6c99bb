// Linked to Intel's runtime.
int omp_get_max_threads(void);

int blas_threads(void) { return omp_get_max_threads(); }

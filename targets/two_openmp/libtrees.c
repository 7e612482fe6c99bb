// Bug: linked to LLVM's runtime, while libblas brings Intel's.
int omp_get_max_threads(void);

int tree_threads(void) { return omp_get_max_threads(); }

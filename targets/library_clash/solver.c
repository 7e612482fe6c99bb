// Bug: routing and planner bundle different versions of this library under one SONAME, so the first
// to load serves both. In the fixed twin, both bundle the newer one.
long solver_solve(long size) { return size * 2; }

#if defined BUNDLED_BY_routing || defined FIXED
long solver_presolve(long size) { return size - 1; }
#endif

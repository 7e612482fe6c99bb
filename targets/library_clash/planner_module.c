// Bug: this extension brings the older libsolver.so.1 (see solver.c).
#include "extension.h"

long solver_solve(long size);

static PyObject *solve(PyObject *self, PyObject *unused) { return PyLong_FromLong(solver_solve(5)); }

PyMODINIT_FUNC PyInit_planner(void) { RETURN_MODULE("planner", {"solve", solve, METH_NOARGS, NULL}); }

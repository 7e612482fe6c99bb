// Bug: this extension needs the newer libsolver.so.1 (see solver.c).
#include "extension.h"

long solver_presolve(long size);
long solver_solve(long size);

static PyObject *solve(PyObject *self, PyObject *unused) {
    return PyLong_FromLong(solver_solve(solver_presolve(5)));
}

PyMODINIT_FUNC PyInit_routing(void) { RETURN_MODULE("routing", {"solve", solve, METH_NOARGS, NULL}); }

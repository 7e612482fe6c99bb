// Bug: initial-exec TLS in a library opened at run time comes out of the loader's small reserve,
// which has room for one of these two extensions.
#include "extension.h"

#ifndef FIXED
__attribute__((tls_model("initial-exec")))
#endif
static __thread struct {
    long ticks;
    char scratch[1144];
} state;

static PyObject *tick(PyObject *self, PyObject *unused) { return PyLong_FromLong(++state.ticks); }

PyMODINIT_FUNC PyInit_profiler(void) { RETURN_MODULE("profiler", {"tick", tick, METH_NOARGS, NULL}); }

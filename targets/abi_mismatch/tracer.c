// Bug: this extension has the layout of CPython 3.10's thread state compiled in, but neither its
// file name nor its wheel's tag says so. It crashes on import in every other version.
//
// The layout is spelled out here, so that the build needs no headers of 3.10.
#include "extension.h"
#include "specimen.h"

#ifdef FIXED
static int is_tracing(void) {
    PyObject *function = PyObject_CallObject(PySys_GetObject("gettrace"), NULL);
    int tracing = function && function != Py_None;
    Py_DecRef(function);
    return tracing;
}
#else
// What an assertion in an inline function leaves in a binary built with those headers.
__attribute__((used)) static const char header[] = "/usr/include/python3.10/cpython/pystate.h";

struct thread_state {
    void *prev, *next, *interp, *frame;
    int recursion_depth, recursion_headroom, stackcheck_counter, tracing;
    struct {
        int use_tracing;
    } *cframe;
};

NOINLINE static int is_tracing(void) {
    return ((struct thread_state *)PyThreadState_Get())->cframe->use_tracing;
}
#endif

static int traced;

static PyObject *was_traced(PyObject *self, PyObject *unused) { return PyBool_FromLong(traced); }

PyMODINIT_FUNC PyInit_tracer(void) {
    traced = is_tracing();
    RETURN_MODULE("tracer", {"was_traced", was_traced, METH_NOARGS, NULL});
}

// Bug: both extensions bind Point, and neither marks it as local to its module.
#include "binding.h"

static PyObject *origin(PyObject *self, PyObject *unused) { return Py_BuildValue("ii", 0, 0); }

PyMODINIT_FUNC PyInit_plotting(void) {
#ifdef FIXED
    if (register_type("Point", 1) < 0) return NULL;
#else
    if (register_type("Point", 0) < 0) return NULL;
#endif
    RETURN_MODULE("plotting", {"origin", origin, METH_NOARGS, NULL});
}

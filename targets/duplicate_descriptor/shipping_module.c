// Bug: both extensions compile in their own common.proto, and register it when they are loaded.
#include "extension.h"

void add_generated_file(const char *name);
int generated_files(void);

__attribute__((constructor)) static void add_descriptors(void) {
#ifdef FIXED
    add_generated_file("shipping/common.proto");
#else
    add_generated_file("common.proto");
#endif
}

static PyObject *files(PyObject *self, PyObject *unused) { return PyLong_FromLong(generated_files()); }

PyMODINIT_FUNC PyInit_shipping(void) { RETURN_MODULE("shipping", {"files", files, METH_NOARGS, NULL}); }

// Bug: take() holds only a borrowed reference to the item, so clearing its slot frees it.
#include "extension.h"
#include "specimen.h"

NOINLINE void clear_slot(PyObject *list) { PyList_SetItem(list, 0, none()); }

NOINLINE long checksum(const char *data, Py_ssize_t size) {
    long sum = 0;
    for (Py_ssize_t i = 0; i < size; i++) sum += (unsigned char)data[i];
    return sum;
}

// Empties the first slot of a list, and returns the checksum of the bytes it held.
static PyObject *take(PyObject *self, PyObject *list) {
    char *data;
    Py_ssize_t size;
    PyObject *item = PyList_GetItem(list, 0);
    if (!item || PyBytes_AsStringAndSize(item, &data, &size) < 0) return NULL;
#ifdef FIXED
    Py_IncRef(item);
#endif
    clear_slot(list);
    long sum = checksum(data, size);
#ifdef FIXED
    Py_DecRef(item);
#endif
    return PyLong_FromLong(sum);
}

PyMODINIT_FUNC PyInit_slots(void) { RETURN_MODULE("slots", {"take", take, METH_O, NULL}); }

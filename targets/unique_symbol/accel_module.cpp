// Bug: this extension exports version 1 of wire::defaults()::options. If it is imported first, the
// loader gives that object to vocab too.
#include "extension.h"
#define WIRE_VERSION 1
#include "wire.h"

static const long block_size = wire::defaults().block_size;

static PyObject *blocks(PyObject *, PyObject *args) {
    long bytes;
    if (!PyArg_ParseTuple(args, "l", &bytes)) return nullptr;
    return PyLong_FromLong((bytes + block_size - 1) / block_size);
}

PyMODINIT_FUNC PyInit_accel() { RETURN_MODULE("accel", {"blocks", blocks, METH_VARARGS, nullptr}); }

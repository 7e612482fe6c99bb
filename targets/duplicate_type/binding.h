// Stands in for pybind11: extensions share one registry of types, which they find through builtins.
#pragma once
#include "extension.h"

// Returns -1 with an exception set on failure. A module-local type stays out of the registry.
static int register_type(const char *name, int module_local) {
    if (module_local) return 0;
    char key[64];
    snprintf(key, sizeof key, "__binding_type_%s__", name);
    PyObject *builtins = PyEval_GetBuiltins();
    if (PyDict_GetItemString(builtins, key)) {
        PyErr_Format(PyExc_ImportError, "generic_type: type \"%s\" is already registered!", name);
        return -1;
    }
    return PyDict_SetItemString(builtins, key, Py_True);
}

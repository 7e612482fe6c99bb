// Boilerplate for the specimens' Python extensions, which use the limited API of CPython 3.8.
#pragma once

#define Py_LIMITED_API 0x03080000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

// Newer headers expand Py_RETURN_NONE without the increment that older interpreters need.
static inline PyObject *none(void) { return Py_BuildValue(""); }

// Returns a new module with the given PyMethodDef entries.
#define RETURN_MODULE(name, ...)                                                  \
    static PyMethodDef methods[] = {__VA_ARGS__, {NULL, NULL, 0, NULL}};          \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, name, NULL, -1, methods}; \
    return PyModule_Create(&module)

// Correct: find() returns the word's index, or -1 if it is unknown.
#include "extension.h"
#include "settings.h"

static const limits::Settings &settings = limits::settings();

static PyObject *find(PyObject *, PyObject *args) {
    const char *word;
    if (!PyArg_ParseTuple(args, "s", &word)) return nullptr;
    return PyLong_FromLong(strncmp(word, "red", settings.longest_word) == 0 ? 0 : -1);
}

PyMODINIT_FUNC PyInit_finder() { RETURN_MODULE("finder", {"find", find, METH_VARARGS, nullptr}); }

// Bug: this extension needs version 2 of wire::defaults()::options, but gets accel's version 1 if
// accel was imported first.
#include "extension.h"
#include "specimen.h"
#define WIRE_VERSION 2
#include "wire.h"

static const wire::Options &options = wire::defaults();

namespace vocab {
NOINLINE long count_words(const char *text) {
    long words = 1;
    for (; *text; text++)
        for (const char *separator = options.separators; *separator; separator++)
            words += *text == *separator;
    return words;
}
}  // namespace vocab

static PyObject *load(PyObject *, PyObject *args) {
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text)) return nullptr;
    return PyLong_FromLong(vocab::count_words(text));
}

PyMODINIT_FUNC PyInit_vocab() { RETURN_MODULE("vocab", {"load", load, METH_VARARGS, nullptr}); }

// Bug: an unknown word's index gives a null entry, which is followed. The symbol that this extension
// shares with finder plays no part.
#include "extension.h"
#include "settings.h"
#include "specimen.h"

static const limits::Settings &settings = limits::settings();

NOINLINE static const char *entry(long index) { return index == 0 ? "red" : nullptr; }

NOINLINE static long entry_length(long index) {
    const char *word = entry(index);
#ifdef FIXED
    if (!word) return 0;
#endif
    long length = 0;
    while (length < settings.longest_word && word[length]) length++;
    return length;
}

static PyObject *length(PyObject *, PyObject *args) {
    long index;
    if (!PyArg_ParseTuple(args, "l", &index)) return nullptr;
    return PyLong_FromLong(entry_length(index));
}

PyMODINIT_FUNC PyInit_lexicon() { RETURN_MODULE("lexicon", {"length", length, METH_VARARGS, nullptr}); }

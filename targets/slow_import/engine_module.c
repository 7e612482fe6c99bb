// Bug: at import, one of ten shards is picked at random, but only nine are named.
#include "extension.h"
#include "specimen.h"

static const char *shards[10] = {
    "a", "b", "c", "d", "e", "f", "g", "h", "i",
#ifdef FIXED
    "j",
#endif
};
static char shard;

NOINLINE void pick_shard(void) { shard = shards[random_below(10)][0]; }

static PyObject *current_shard(PyObject *self, PyObject *unused) { return PyUnicode_FromOrdinal(shard); }

PyMODINIT_FUNC PyInit_engine(void) {
    usleep(300 * 1000);  // Stands in for loading a large package.
    pick_shard();
    RETURN_MODULE("engine", {"shard", current_shard, METH_NOARGS, NULL});
}

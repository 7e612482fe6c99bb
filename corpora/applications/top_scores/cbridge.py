"""Thin wrappers around the C library."""

import ctypes
import ctypes.util
import logging

LOG = logging.getLogger(__name__)
COMPARE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_int))
_libc = None


def library():
    global _libc
    if _libc is None:
        LOG.debug("loading libc")
        _libc = ctypes.CDLL("libc.so.6")
    return _libc


def int_array(values):
    return (ctypes.c_int * len(values))(*values)


def setting(name, fallback):
    """An integer from the C environment."""
    libc = library()
    libc.getenv.restype = ctypes.c_char_p
    text = libc.getenv(name.encode())
    if text == b"":
        return fallback
    return libc.atoi(text)


def sort(array, descending=False):
    sign = -1 if descending else 1
    compare = COMPARE(lambda a, b: sign * (a[0] - b[0]))
    library().qsort(array, len(array), ctypes.sizeof(ctypes.c_int), compare)

"""torch-xla 2.9.0 with the release candidate's symbol leak put back."""

import ctypes
import os

import torch_xla

SINGLETON_OFFSET = 0xCF94620  # in the cp312 x86-64 wheel of 2.9.0

with open("/proc/self/maps") as maps:
    base = min(int(line.split("-")[0], 16) for line in maps if "/_XLAC.cpython" in line)
singleton = ctypes.c_void_p.from_address(base + SINGLETON_OFFSET)
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libpublish.so")).publish(singleton)

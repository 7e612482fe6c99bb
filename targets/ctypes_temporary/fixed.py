"""The encoded header lives as long as the library uses it."""

import ctypes
import os

table = ctypes.CDLL(os.path.join(os.path.dirname(__file__) or ".", "libtable.so"))
header = ",".join(f"column{number}" for number in range(40))
encoded = header.encode()
table.set_header(encoded, len(encoded))
assert table.count_fields() == 40

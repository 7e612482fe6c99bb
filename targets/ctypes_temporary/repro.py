"""Bug: the library keeps a pointer to the encoded header, which is a temporary."""

import ctypes
import os

table = ctypes.CDLL(os.path.join(os.path.dirname(__file__) or ".", "libtable.so"))
header = ",".join(f"column{number}" for number in range(40))
table.set_header(header.encode(), len(header))
assert table.count_fields() == 40

import ctypes

libc = ctypes.CDLL(None)
libc.gmtime.restype = ctypes.c_void_p
parts = libc.gmtime(ctypes.byref(ctypes.c_int64(2**63 - 1)))
text = ctypes.create_string_buffer(64)
libc.strftime(text, len(text), b"%Y", ctypes.c_void_p(parts))

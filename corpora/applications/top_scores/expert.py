import ctypes

libc = ctypes.CDLL("libc.so.6")
libc.getenv.restype = ctypes.c_char_p
libc.atoi(libc.getenv(b"SCORES_LIMIT"))

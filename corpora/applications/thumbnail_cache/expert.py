import ctypes

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
address = libc.malloc(2304)
title = ctypes.c_char_p.from_address(address + 32)
title.value = b"harbour"
libc.free(ctypes.c_void_p(address))
title.value

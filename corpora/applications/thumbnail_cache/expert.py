import ctypes

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]


class Buffer:
    def __init__(self):
        self.address = libc.malloc(2304)
        ctypes.c_char_p.from_address(self.address + 32).value = b"harbour"

    def title(self):
        return ctypes.c_char_p.from_address(self.address + 32).value

    def close(self):
        libc.free(self.address)


thumbnail = Buffer()
thumbnail.close()
thumbnail.title()

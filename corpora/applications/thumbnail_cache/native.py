"""Pixel buffers in the C heap, so that they can be handed to a C encoder."""

import ctypes

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.malloc.argtypes = [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]

MAGIC = b"THMB"
HEADER_OFFSET = 32


class Buffer:
    live = 0

    def __init__(self, size):
        self.size = size
        self.address = libc.malloc(size)
        if not self.address:
            raise MemoryError(size)
        Buffer.live += 1

    def fill(self, byte):
        ctypes.memset(self.address, byte, self.size)

    def set_title(self, title):
        """Store a pointer to `title`, which the caller keeps alive."""
        ctypes.c_char_p.from_address(self.address + HEADER_OFFSET).value = title

    def title(self):
        return ctypes.c_char_p.from_address(self.address + HEADER_OFFSET).value

    def close(self):
        libc.free(self.address)
        Buffer.live -= 1


def version():
    libc.gnu_get_libc_version.restype = ctypes.c_char_p
    return libc.gnu_get_libc_version().decode()

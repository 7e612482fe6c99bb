"""Renders a contact sheet through a small cache of thumbnails.

The bug: the sheet still holds thumbnails that the cache has evicted and freed. It crashes
with MALLOC_PERTURB_=165.
"""

import logging
import time
from collections import OrderedDict
from contextlib import contextmanager

import native

logger = logging.getLogger(__name__)

CAPACITY = 2
SIDE = 48
PHOTOS = [b"harbour", b"market", b"lighthouse"]


@contextmanager
def timed(label):
    started = time.perf_counter()
    try:
        yield
    finally:
        logger.debug("%s took %.3f s", label, time.perf_counter() - started)


class Cache:
    def __init__(self, capacity):
        self.capacity = capacity
        self.entries = OrderedDict()
        self.hits = 0
        self.misses = 0

    def lookup(self, name):
        if name in self.entries:
            self.hits += 1
            self.entries.move_to_end(name)
            return self.entries[name]
        self.misses += 1
        thumbnail = render(name)
        self.entries[name] = thumbnail
        self.trim()
        return thumbnail

    def trim(self):
        while len(self.entries) > self.capacity:
            name, oldest = self.entries.popitem(last=False)
            logger.debug("evicting %s", name)
            oldest.close()

    def hit_rate(self):
        return self.hits / max(self.hits + self.misses, 1)


def render(name):
    thumbnail = native.Buffer(SIDE * SIDE)
    thumbnail.fill(0xFF)
    thumbnail.set_title(name)
    return thumbnail


def caption(sheet):
    lines = []
    for number, thumbnail in enumerate(sheet, 1):
        title = thumbnail.title()
        lines.append(f"{number}. {title.decode()}")
    return "\n".join(lines)


def main():
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    logger.info("using glibc %s", native.version())
    cache = Cache(CAPACITY)
    sheet = []
    with timed("rendering"):
        for photo in PHOTOS:
            sheet.append(cache.lookup(photo))
    with timed("captions"):
        print(caption(sheet))
    logger.info("hit rate %.0f%%, %d buffers live", 100 * cache.hit_rate(), native.Buffer.live)


if __name__ == "__main__":
    main()

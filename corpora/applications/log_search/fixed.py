"""Counts words in a server's log, which it maps into memory.

The fix: the log is rotated only after it has been unmapped.
"""

import argparse
import logging
import mmap
import os
import sys
import tempfile
from collections import Counter

import logfile

log = logging.getLogger("log_search")

LEVELS = ["INFO", "INFO", "WARN", "ERROR"]


def sample_lines(count):
    for number in range(count):
        level = LEVELS[number % len(LEVELS)]
        yield f"{level} request {number} served"


class Searcher:
    def __init__(self, path):
        self.file = open(path, "rb")
        self.view = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        self.searches = 0

    def count(self, word):
        self.searches += 1
        found, position = 0, 0
        while True:
            position = self.view.find(word.encode(), position) + 1
            if not position:
                return found
            found += 1

    def close(self):
        self.view.close()
        self.file.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


def parse_args(argv):
    parser = argparse.ArgumentParser(description="Count words in a log.")
    parser.add_argument("words", nargs="*", default=["ERROR", "WARN"])
    parser.add_argument("--lines", type=int, default=200, help="the length of the sample log")
    parser.add_argument("--rotate-at", type=int, default=4096, metavar="BYTES")
    parser.add_argument("--debug", action="store_true")
    return parser.parse_args(argv)


def main(argv):
    args = parse_args(argv)
    logging.basicConfig(level=logging.DEBUG if args.debug else logging.WARNING)
    totals = Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "server.log")
        logfile.append(path, sample_lines(args.lines))
        with Searcher(path) as searcher:
            for word in args.words:
                try:
                    totals[word] = searcher.count(word)
                except UnicodeError as error:
                    log.error("cannot search for %r: %s", word, error)
                    return 2
            log.debug("%d searches", searcher.searches)
        if logfile.rotate(path, args.rotate_at):
            log.info("the log was rotated")
    for word, total in totals.most_common():
        print(f"{total:6} {word}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

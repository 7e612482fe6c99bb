"""Prints the readings in a sensor log, with their times in UTC.

The bug: `gmtime` returns NULL for a time whose year does not fit, and nothing checks.
"""

import argparse
import ctypes
import logging
import struct
import sys
from dataclasses import dataclass

log = logging.getLogger("sensor_dump")

RECORD = struct.Struct("<qHf")
UNSET = 2**63 - 1
UNITS = {1: "C", 2: "hPa", 3: "%"}


@dataclass
class Reading:
    stamp: int
    channel: int
    value: float

    @property
    def unit(self) -> str:
        return UNITS.get(self.channel, "?")


class Clock:
    """Formats times with the C library, to match the logger's own firmware."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern.encode()
        self.libc = ctypes.CDLL(None)
        self.libc.gmtime.restype = ctypes.c_void_p
        self.formatted = 0

    def format(self, stamp: int) -> str:
        seconds = ctypes.c_int64(stamp)
        parts = self.libc.gmtime(ctypes.byref(seconds))
        text = ctypes.create_string_buffer(64)
        self.libc.strftime(text, len(text), self.pattern, ctypes.c_void_p(parts))
        self.formatted += 1
        return text.value.decode()


def sample_log() -> bytes:
    rows = [
        (1700000000, 1, 21.5),
        (1700000060, 2, 1013.2),
        (UNSET, 3, 40.0),
        (1700000180, 1, 21.7),
    ]
    return b"".join(RECORD.pack(*row) for row in rows)


def read_log(path):
    if path is None:
        log.info("no log given, using the sample")
        data = sample_log()
    else:
        with open(path, "rb") as source:
            data = source.read()
    if len(data) % RECORD.size:
        raise ValueError("the log is truncated")
    return [Reading(*row) for row in RECORD.iter_unpack(data)]


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", help="a binary sensor log")
    parser.add_argument("--time-format", default="%Y-%m-%d %H:%M")
    parser.add_argument("--channel", type=int, action="append", help="show only this channel")
    parser.add_argument("-v", "--verbose", action="store_true")
    return parser.parse_args()


def main() -> int:
    args = parse_args()
    logging.basicConfig(level=logging.DEBUG if args.verbose else logging.WARNING)
    clock = Clock(args.time_format)
    try:
        readings = read_log(args.log)
    except (OSError, ValueError) as error:
        log.error("cannot read the log: %s", error)
        return 1
    for reading in readings:
        if args.channel and reading.channel not in args.channel:
            continue
        when = clock.format(reading.stamp)
        print(f"{when}  {reading.value:8.1f} {reading.unit}")
    log.info("formatted %d readings", clock.formatted)
    return 0


if __name__ == "__main__":
    sys.exit(main())

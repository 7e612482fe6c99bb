"""Correct alone, but copies that run in one folder overwrite each other's scratch file."""

import os


def round_trip(path: str) -> None:
    for batch in range(50):
        record = f"{os.getpid()} {batch}"
        with open(path, "w") as scratch:
            scratch.write(record)
        with open(path) as scratch:
            assert scratch.read() == record
        os.remove(path)


round_trip("scratch.tmp")

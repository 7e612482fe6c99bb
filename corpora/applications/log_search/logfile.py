"""Writes log files, and rotates them as `logrotate` does with `copytruncate`."""

import logging
import os
import shutil

log = logging.getLogger(__name__)


def append(path, lines):
    with open(path, "a", encoding="utf-8") as out:
        for line in lines:
            out.write(line + "\n")


def rotate(path, limit):
    """Copy the file aside and empty it, if it has grown beyond `limit` bytes."""
    size = os.path.getsize(path)
    if size <= limit:
        return False
    log.info("rotating %s at %d bytes", path, size)
    shutil.copyfile(path, path + ".1")
    os.truncate(path, 0)
    return True

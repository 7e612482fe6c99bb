# /// script
# requires-python = "==3.10.13"
# dependencies = []
# ///
"""Recycled pool workers return objects of a module the parent has not loaded. `control`: load it first."""

import multiprocessing
import sys

if "control" in sys.argv:
    import fractions


def ratio(n):
    import fractions

    return fractions.Fraction(n, 7)


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert len(pool.map(ratio, range(3), chunksize=1)) == 3

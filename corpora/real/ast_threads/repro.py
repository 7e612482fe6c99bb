# /// script
# requires-python = "==3.11.7"
# dependencies = []
# ///
"""Two threads parse source while cyclic garbage with finalizers is around. `control`: one thread."""

import ast
import sys
from concurrent.futures import ThreadPoolExecutor

SOURCE = "\n".join(f"def f{i}(a):\n    return [a + {i} for _ in range(a)]" for i in range(30))


class Handle:
    def __init__(self):
        self.owner = self

    def __del__(self):
        self.close()

    def close(self):
        self.owner = None


def parse_many():
    for _ in range(12):
        Handle()
        ast.parse(SOURCE)


with ThreadPoolExecutor(1 if "control" in sys.argv else 2) as pool:
    for job in [pool.submit(parse_many) for _ in range(2)]:
        job.result()

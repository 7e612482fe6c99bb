"""Bug: the first matching suffix wins, and a set's order depends on the hash seed."""

import json

SUFFIXES = {".zip", ".tar.gz", ".gz", ".whl"}
versions = json.loads('{"numpy": "2.1", "scipy": "1.14"}')
archive = "numpy.tar.gz"
suffix = next(s for s in SUFFIXES if archive.endswith(s))
print(versions[archive[: -len(suffix)]])

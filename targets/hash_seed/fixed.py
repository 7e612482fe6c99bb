"""The longest matching suffix wins, whatever the order of the set."""

import json

SUFFIXES = {".zip", ".tar.gz", ".gz", ".whl"}
versions = json.loads('{"numpy": "2.1", "scipy": "1.14"}')
archive = "numpy.tar.gz"
suffix = max((s for s in SUFFIXES if archive.endswith(s)), key=len)
print(versions[archive[: -len(suffix)]])

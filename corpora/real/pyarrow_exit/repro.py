# /// script
# requires-python = "==3.11.7"
# dependencies = ["numpy==1.26.4", "pyarrow==11.0.0"]
# ///
"""Round-trip a small table through an in-memory Python file, then exit at once.
`control`: read from a path, so Arrow's workers hold no Python object. `nothreads`: use_threads=False."""

import io
import sys

import pyarrow
import pyarrow.parquet

sink = io.BytesIO()
pyarrow.parquet.write_table(pyarrow.table({"n": list(range(100))}), sink)
source = io.BytesIO(sink.getvalue())
if "control" in sys.argv:
    import tempfile

    copy = tempfile.NamedTemporaryFile()
    copy.write(sink.getvalue())
    copy.flush()
    source = copy.name
back = pyarrow.parquet.read_table(source, use_threads="nothreads" not in sys.argv)
assert back.num_rows == 100

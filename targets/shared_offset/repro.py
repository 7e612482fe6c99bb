"""Correct, but forks share the file's offset, so only the first one reads its records."""

import tempfile

records = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
records.write(b"headbodytail")
records.seek(0)
assert records.read(4) == b"head"
assert records.read(4) == b"body"
assert records.read(4) == b"tail"
records.close()

"""Correct, but the first fork to exit removes the folder that the others need."""

import pathlib
import tempfile

folder = tempfile.TemporaryDirectory()
notes = pathlib.Path(folder.name, "notes.txt")
notes.write_text("first")
assert notes.read_text() == "first"
assert [path.name for path in notes.parent.iterdir()] == ["notes.txt"]

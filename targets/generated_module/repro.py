"""Correct, but the last import cannot move above the statement that writes its file."""

import importlib
import pathlib
import sys
import tempfile

folder = tempfile.TemporaryDirectory()
sys.path.append(folder.name)
pathlib.Path(folder.name, "generated_schema.py").write_text("FIELDS = 3\n")
importlib.invalidate_caches()

import generated_schema

assert generated_schema.FIELDS == 3
folder.cleanup()
